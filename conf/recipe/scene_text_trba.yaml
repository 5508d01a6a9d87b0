# @package _global_
# TPS-ResNet-BiLSTM-Attn with the settings of Baek et al. (2019). It needs a GPU and millions of images.
defaults:
  - override /model: scene_text_trba
  - override /data: scene_text
  - override /optimizer: adadelta

name: scene_text_trba
seed: 1111
data:
  batch_size: 192
  augment: false
trainer:
  max_steps: 300000
  gradient_clip_val: 5.0
  check_val_every_n_epoch: null
  val_check_interval: 2000
