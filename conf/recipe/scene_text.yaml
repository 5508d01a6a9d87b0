# @package _global_
# A small word recognizer that trains on a laptop. With no data, it trains on synthetic words.
defaults:
  - override /model: scene_text
  - override /data: scene_text

name: scene_text
optimizer:
  lr: 3.0e-3
  betas: [0.9, 0.98]
  weight_decay: 0.05
schedule:
  name: linear
  warmup: 0.03
trainer:
  max_steps: 4000
  gradient_clip_val: 2.0
  check_val_every_n_epoch: null
  val_check_interval: 1000
