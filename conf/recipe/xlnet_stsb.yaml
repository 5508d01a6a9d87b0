# @package _global_
# The published settings for STS-B: a regression on pairs of sentences.
defaults:
  - override /model: xlnet
  - override /data: labelled_text

name: xlnet_stsb
init_from: xlnet-large-cased
model:
  max_length: 128
  task: regression
data:
  batch_size: 8
global_batch_size: 32
optimizer:
  lr: 5.0e-5
schedule:
  name: linear
  warmup: 0.1  # 120 of the 1,200 steps
checkpointing:
  every_steps: 600
  every_minutes: 30
trainer:
  max_steps: 1200
  gradient_clip_val: 1.0
