defaults: [gpu, _self_]

precision: bf16
