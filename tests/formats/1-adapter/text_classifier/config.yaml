format_version: 1
model:
  _target_: lightning_lm.TextClassifier
  max_length: 16
  calibrate: true
  truncation: head
  layer_decay: 1.0
  head_lr_scale: 1
  activation_checkpointing: false
  class_weights: null
  tune_thresholds: auto
  lora:
    rank: 2
data:
  _target_: lightning_lm.TextClassificationData
  train: /tmp/1-adapter/texts.csv
  val: null
  test: null
  split:
  - 9
  - 1
  stratify: true
  batch_size: 16
trainer:
  num_sanity_val_steps: 0
  log_every_n_steps: 10
  max_epochs: null
  gradient_clip_val: 1.0
  max_steps: 2
hardware:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: fp32
  loss_scale: {}
  threads: null
  tf32: null
  workers: 4
  strategy:
    _target_: lightning_lm.plugins.LargeBatchDDPStrategy
monitor: null
monitor_mode: null
name: text_classifier
output_dir: /tmp/1-adapter/text_classifier
overwrite: false
init_from: /tmp/1-adapter/encoder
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
  lr: 0.1
  weight_decay: 0.01
schedule:
  name: linear
  warmup: 0.1
compile: false
ema:
  decay: null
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
callbacks: {}
logger: {}
derived:
  global_batch_size: 16
  processes: 1
  accumulation: 1
  lr: 0.1
command: lightning-lm train recipe=text_classifier init_from=encoder model.max_length=16 model.lora.rank=2 optimizer.lr=0.1
  model.head_lr_scale=1 data.train=texts.csv trainer.max_steps=2 hardware=cpu
run_id: 6029a4ed0d01
slurm_job: null
data_bytes:
  train: 455
data_digests:
  train: 406890c44aed6db4
data_versions: {}
