# @package _global_
# Words and lines in the Latin letters of Western and Central Europe, as scene-text-base reads them.
defaults:
  - override /model: scene_text_base
  - override /data: scene_text
  - override /optimizer: muon

name: scene_text_base
data:
  batch_size: 80
  styles: {sign: 47, printed: 9, line: 40, blank: 4}
optimizer:
  lr: 1.2e-3
  weight_decay: 0.1
schedule:
  name: linear
  warmup: 0.02
trainer:
  max_steps: 8400
  gradient_clip_val: 2.0
  check_val_every_n_epoch: null
  val_check_interval: 1000
