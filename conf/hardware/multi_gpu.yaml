# Every GPU of this machine. Add hardware.precision=bf16 or fp16 for half precision.
defaults: [gpu, _self_]

devices: all
