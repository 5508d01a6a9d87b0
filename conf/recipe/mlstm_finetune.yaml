# @package _global_
# A classifier trained end to end. It is far better with init_from= a language model.
defaults:
  - override /model: mlstm_classifier
  - override /data: labelled_text

name: mlstm_finetune
model:
  tune_thresholds: auto  # so that rare classes are found
optimizer:
  lr: 2.0e-3
schedule:
  name: linear
  warmup: 0.05
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
