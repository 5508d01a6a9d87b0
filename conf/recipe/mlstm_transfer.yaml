# @package _global_
# L1 logistic regression on the frozen features of init_from=.
defaults:
  - override /model: mlstm_transfer
  - override /data: labelled_text
  - override /optimizer: null

name: mlstm_transfer
model:
  tune_thresholds: auto  # so that rare classes are found
data:
  batch_size: 128
  shuffle: false
trainer:
  max_epochs: 1
