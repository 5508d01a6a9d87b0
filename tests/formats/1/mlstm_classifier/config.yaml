format_version: 1
name: mlstm_finetune
output_dir: /data/v1/mlstm_classifier
overwrite: false
init_from: null
resume: null
trust_code: false
seed: 0
global_batch_size: null
lr_scaling:
  rule: null
  base_batch_size: null
  max_lr: null
schedule:
  name: linear
  warmup: 0.05
early_stopping:
  patience: null
  min_delta: 0.0
checkpointing:
  every_steps: 100
  every_minutes: 5
  keep: 2
  save_optimizer: true
card:
  description: null
  license: null
  data_credit: null
trainer:
  num_sanity_val_steps: 0
  log_every_n_steps: 10
  max_epochs: null
  gradient_clip_val: 1.0
  max_steps: 2
callbacks: {}
model:
  _target_: lightning_lm.MLSTMClassifier
  hidden_size: 2
  state: h
  pooling:
  - max
  - mean
  head_sizes: []
  head_dropout: 0.1
  lm_loss_weight: 0.0
  task: null
  class_weights: null
  tune_thresholds: false
  embedding_size: 2
data:
  _target_: lightning_lm.TextClassificationData
  train: /data/v1/texts.csv
  val: null
  test: null
  split:
  - 9
  - 1
  batch_size: 32
optimizer:
  name: adam
  lr: 0.002
logger: {}
hardware:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: fp32
  loss_scale: {}
  threads: null
  strategy:
    _target_: lightning_lm.plugins.LargeBatchDDPStrategy
data_bytes:
  train: 455
command: lightning-lm train recipe=mlstm_finetune model.hidden_size=2 model.embedding_size=2 data.train=texts.csv
  trainer.max_steps=2 hardware=cpu
derived:
  global_batch_size: 32
  processes: 1
  accumulation: 1
  lr: 0.002
