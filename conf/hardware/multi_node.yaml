defaults: [auto, _self_]

devices: all
num_nodes: 2
