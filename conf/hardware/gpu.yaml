defaults: [auto, _self_]

accelerator: gpu
precision: fp32
