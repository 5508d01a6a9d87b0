# @package _global_
# Topics from plain text or bags of words. An epoch is one sweep of the sampler.
defaults:
  - override /model: lda
  - override /data: topics
  - override /optimizer: null

name: lda
sweep_split:  # a sweep over this key has nothing to compare without held-out documents
  model.num_topics: [9, 1]
checkpointing:
  every_steps: null
  every_minutes: 2
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 20
  log_every_n_steps: 1
