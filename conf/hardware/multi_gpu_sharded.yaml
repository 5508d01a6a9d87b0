# Every GPU of this machine, each with its share of the weights, gradients and optimizer state.
defaults: [multi_gpu, _self_]

strategy:
  _target_: lightning_lm.plugins.ShardedStrategy
