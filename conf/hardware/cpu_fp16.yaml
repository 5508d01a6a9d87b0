# Real fp16, overflows included. It is slow on most CPUs: use it to try out a run that is meant for a GPU.
defaults: [cpu, _self_]

precision: fp16
