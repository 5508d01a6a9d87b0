defaults: [auto, _self_]

accelerator: cpu
