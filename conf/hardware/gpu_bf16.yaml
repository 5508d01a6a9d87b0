defaults: [auto, _self_]

accelerator: gpu
precision: bf16
