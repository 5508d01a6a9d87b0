# Two processes on this machine, each with half of the weights, gradients and optimizer state.
defaults: [cpu_ddp, _self_]

strategy:
  _target_: lightning_lm.plugins.ShardedStrategy
