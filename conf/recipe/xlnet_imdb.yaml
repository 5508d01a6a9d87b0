# @package _global_
# The published settings for IMDB. The batch is taken in turns and activations are computed twice, which
# changes the memory and not the result.
defaults:
  - override /model: xlnet
  - override /data: labelled_text

name: xlnet_imdb
init_from: xlnet-large-cased
model:
  max_length: 512
  activation_checkpointing: true
data:
  batch_size: 8
global_batch_size: 32
optimizer:
  lr: 2.0e-5
schedule:
  name: linear
  warmup: 0.125  # 500 of the 4,000 steps
checkpointing:
  every_steps: 500
  every_minutes: 30
trainer:
  max_steps: 4000
  gradient_clip_val: 1.0
