# Every GPU of this machine. Add hardware.precision=bf16 or fp16 for half precision.
defaults: [auto, _self_]

accelerator: gpu
devices: all
