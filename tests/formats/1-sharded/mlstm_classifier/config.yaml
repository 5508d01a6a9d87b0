format_version: 1
model:
  _target_: lightning_lm.MLSTMClassifier
  pooling:
  - max
  - mean
  head_dropout: 0.1
  calibrate: true
  lm_loss_weight: 0.0
  class_weights: null
  tune_thresholds: auto
  hidden_size: 2
  embedding_size: 2
data:
  _target_: lightning_lm.TextClassificationData
  train: /tmp/1-sharded/texts.csv
  val: null
  test: null
  split:
  - 9
  - 1
  stratify: true
  batch_size: 32
trainer:
  num_sanity_val_steps: 0
  log_every_n_steps: 10
  max_epochs: null
  gradient_clip_val: 1.0
  max_steps: 2
hardware:
  accelerator: cpu
  devices: 2
  num_nodes: 1
  precision: fp32
  loss_scale: {}
  threads: null
  tf32: auto
  workers: 4
  strategy:
    _target_: lightning_lm.plugins.ShardedStrategy
monitor: null
monitor_mode: null
name: mlstm_finetune
output_dir: /tmp/1-sharded/mlstm_classifier
overwrite: false
init_from: null
resume: null
trust_code: false
check_data: true
max_restarts: 3
seed: 0
min_steps: null
global_batch_size: null
lr_scaling:
  rule: null
  base_batch_size: null
  max_lr: null
optimizer:
  name: adam
  lr: 0.002
schedule:
  name: linear
  warmup: 0.05
compile: false
ema:
  decay: null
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
callbacks: {}
logger: {}
derived:
  global_batch_size: 64
  processes: 2
  accumulation: 1
  lr: 0.002
command: lightning-lm train recipe=mlstm_finetune model.hidden_size=2 model.embedding_size=2 data.train=texts.csv
  trainer.max_steps=2 hardware=cpu_sharded
run_id: 079f4b105326
slurm_job: null
seeded_setup: true
data_bytes:
  train: 455
data_digests:
  train: 406890c44aed6db4
data_versions: {}
