defaults: [auto, _self_]

accelerator: tpu
devices: all     # or 1
precision: bf16  # or fp32
