# @package _global_
# A vocabulary and a small XLNet from nothing but labelled texts, on a CPU.
defaults:
  - override /model: xlnet_small
  - override /data: labelled_text

name: xlnet_small
model:
  tune_thresholds: auto  # so that rare classes are found
data:
  batch_size: 16
optimizer:
  lr: 5.0e-4
  weight_decay: 0.1
schedule:
  name: linear
  warmup: 0.05
checkpointing:
  every_steps: 500
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
