format_version: 1
name: text_classifier
output_dir: /data/v1/text_classifier
overwrite: false
init_from: /data/v1/encoder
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
  warmup: 0.1
early_stopping:
  patience: null
  min_delta: 0.0
checkpointing:
  every_steps: 500
  every_minutes: 15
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
  _target_: lightning_lm.TextClassifier
  max_length: 16
  truncation: head
  layer_decay: 1.0
  activation_checkpointing: false
  task: null
  class_weights: null
  tune_thresholds: false
data:
  _target_: lightning_lm.TextClassificationData
  train: /data/v1/texts.csv
  val: null
  test: null
  split:
  - 9
  - 1
  batch_size: 16
optimizer:
  name: adam
  lr: 5.0e-05
  weight_decay: 0.01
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
command: lightning-lm train recipe=text_classifier init_from=encoder model.max_length=16 data.train=texts.csv trainer.max_steps=2
  hardware=cpu
derived:
  global_batch_size: 16
  processes: 1
  accumulation: 1
  lr: 5.0e-05
