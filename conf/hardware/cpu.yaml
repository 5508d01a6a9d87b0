defaults: [auto, _self_]

accelerator: cpu
precision: fp32
