# @package _global_
# A grid: three learning rates for the small language model, each with three seeds.
defaults:
  - override /recipe: mlstm_lm

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optimizer.lr: 0.003,0.01,0.03
      seed: 0,1,2

model:
  hidden_size: 128
data:
  seed: 0  # the same split for every job, so that their scores can be compared
trainer:
  max_steps: 200
  val_check_interval: 50
