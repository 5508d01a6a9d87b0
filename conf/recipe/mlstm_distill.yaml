# @package _global_
# Teaches a language model (init_from=) a sentiment unit. data.train has two classes, and any unlabelled rows.
defaults:
  - override /model: mlstm_lm
  - override /data: text
  - override /optimizer: muon

name: mlstm_distill
model:
  _target_: lightning_lm.MLSTMDistillation
  unit: 0
  teacher_weight: 4.0
  decay: 0.985
  hints: 0.25
data:
  _target_: lightning_lm.DistillationData
  split: [1]
  batch_size: 128
optimizer:
  lr: 5.0e-3
  weight_decay: 0.02
schedule:
  name: linear
  warmup: 0.02
trainer:
  max_steps: 2000
  gradient_clip_val: 1.0
