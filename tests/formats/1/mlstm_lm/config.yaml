format_version: 1
name: mlstm_lm
output_dir: /data/v1/mlstm_lm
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
  warmup: 10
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
  max_steps: 2
  gradient_clip_val: 1.0
  check_val_every_n_epoch: null
  val_check_interval: 200
  max_epochs: null
callbacks: {}
model:
  _target_: lightning_lm.MLSTMLanguageModel
  hidden_size: 2
  embedding_size: 2
  num_layers: 1
  dropout: 0.0
  weight_norm: true
  cleaning: none
data:
  _target_: lightning_lm.LanguageModelData
  train: /data/v1/texts.csv
  val: null
  test: null
  split:
  - 100
  - 1
  - 1
  batch_size: 2
  seq_length: 8
  reset: shard
optimizer:
  name: adam
  lr: 0.01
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
command: lightning-lm train recipe=mlstm_lm model.hidden_size=2 model.embedding_size=2 data.batch_size=2 data.seq_length=8
  data.train=texts.csv trainer.max_steps=2 hardware=cpu
derived:
  global_batch_size: 2
  processes: 1
  accumulation: 1
  lr: 0.01
