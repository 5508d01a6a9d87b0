# @package _global_
# Puri et al. (2018), "Large Scale Language Modeling: Converging on 40GB of Text in Four Hours", as run on
# 8 GPUs. Their 128-GPU run is global_batch_size=32768 data.batch_size=256, for three epochs.
defaults:
  - override /model: mlstm_lm
  - override /data: text

name: mlstm_lm_large_batch
model:
  hidden_size: 4096
data:
  batch_size: 128
  seq_length: 256
global_batch_size: 2048
optimizer:
  lr: 5.0e-4
lr_scaling:
  rule: linear
  base_batch_size: 128
  max_lr: 3.0e-3
schedule:
  name: linear
  total_steps: 100000
trainer:
  max_steps: 73000
  gradient_clip_val: 1.0
  check_val_every_n_epoch: null
  val_check_interval: 10000
