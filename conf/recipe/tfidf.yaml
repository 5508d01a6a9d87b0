# @package _global_
# TF-IDF of words and characters with a linear model.
defaults:
  - override /model: tfidf
  - override /data: labelled_text
  - override /optimizer: null

name: tfidf
data:
  split: null  # every row is trained on, and cross-validation gives the validation scores
  batch_size: 1024
  shuffle: false
trainer:
  max_epochs: 1
