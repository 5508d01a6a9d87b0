format_version: 1
name: xlnet_small
output_dir: /data/v1/xlnet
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
  every_steps: 500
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
  _target_: lightning_lm.XLNetClassifier
  tokenizer: null
  max_length: 512
  truncation: both
  dropout: 0.1
  attention_dropout: 0.0
  layer_decay: 1.0
  activation_checkpointing: false
  task: null
  class_weights: null
  tune_thresholds: false
  vocab_size: 40
  lowercase: true
  hidden_size: 4
  num_layers: 1
  num_heads: 2
  token_dropout: 0.3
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
  lr: 0.0005
  weight_decay: 0.1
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
command: lightning-lm train recipe=xlnet_small model.hidden_size=4 model.num_layers=1 model.vocab_size=40 data.train=texts.csv
  trainer.max_steps=2 hardware=cpu
derived:
  global_batch_size: 16
  processes: 1
  accumulation: 1
  lr: 0.0005
