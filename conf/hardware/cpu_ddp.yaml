# Two processes on this machine, over gloo.
defaults: [cpu, _self_]

devices: 2
