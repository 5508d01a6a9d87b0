# Two processes on this machine, over gloo.
defaults: [auto, _self_]

accelerator: cpu
devices: 2
