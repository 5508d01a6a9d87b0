# @package _global_
# Finds the lines of text in whole pictures. With no data, it trains on synthetic pages, screens and scenes.
defaults:
  - override /model: text_detector
  - override /data: text_detector
  - override /optimizer: muon

name: text_detector
optimizer:
  lr: 3.0e-3
  weight_decay: 0.1
schedule:
  name: linear
  warmup: 0.02
trainer:
  max_steps: 5500
  gradient_clip_val: 5.0
  check_val_every_n_epoch: null
  val_check_interval: 1000
