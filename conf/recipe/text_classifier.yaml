# @package _global_
# Fine-tunes any encoder of the Hugging Face Hub. It needs the hf extra.
defaults:
  - override /model: text_classifier
  - override /data: labelled_text

name: text_classifier
init_from: hf:distilbert/distilbert-base-uncased
min_steps: 300
model:
  head_lr_scale: 50
  tune_thresholds: auto  # so that rare classes are found
data:
  batch_size: 16
optimizer:
  lr: 5.0e-5
  weight_decay: 0.01
schedule:
  name: linear
  warmup: 0.1
checkpointing:
  every_steps: 500
  every_minutes: 15
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
