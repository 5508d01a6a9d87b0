defaults: [gpu, _self_]

precision: fp16
