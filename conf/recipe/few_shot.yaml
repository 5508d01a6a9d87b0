# @package _global_
# A cross-validated linear model on the frozen features of init_from=, for up to a few thousand labels.
defaults:
  - override /model: few_shot
  - override /data: labelled_text
  - override /optimizer: null

name: few_shot
init_from: xlnet-mini
data:
  split: null  # every row is trained on, and cross-validation gives the validation scores
  batch_size: 128
  shuffle: false
trainer:
  max_epochs: 1
