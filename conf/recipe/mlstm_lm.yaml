# @package _global_
# A byte-level language model that trains in a minute or two on a laptop.
defaults:
  - override /model: mlstm_lm
  - override /data: text

name: mlstm_lm
optimizer:
  lr: 1.0e-2
schedule:
  name: linear
  warmup: 10
trainer:
  max_steps: 400
  gradient_clip_val: 1.0
  check_val_every_n_epoch: null
  val_check_interval: 200
