# Real fp16, overflows included. It is slow on most CPUs: use it to try out a run that is meant for a GPU.
defaults: [auto, _self_]

accelerator: cpu
precision: fp16
