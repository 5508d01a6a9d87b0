defaults: [auto, _self_]

accelerator: cpu
devices: 2
