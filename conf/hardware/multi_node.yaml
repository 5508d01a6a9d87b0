# Every GPU of each node, or one CPU process a node. Launch it with torchrun or srun, or on each node
# with MASTER_ADDR, MASTER_PORT and NODE_RANK set.
defaults: [auto, _self_]

devices: all
num_nodes: 2
precision: fp32
