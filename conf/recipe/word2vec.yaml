# @package _global_
# Word vectors from plain text.
defaults:
  - override /model: word2vec
  - override /data: words
  - override /optimizer: plain_sgd

name: word2vec
schedule:
  name: linear
  final_ratio: 1.0e-4
checkpointing:
  every_steps: null
  every_minutes: 2
trainer:
  max_epochs: auto  # 3, and up to 40 for a small text
  log_every_n_steps: 1
