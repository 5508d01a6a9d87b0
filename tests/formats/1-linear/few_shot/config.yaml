format_version: 1
name: few_shot
output_dir: /tmp/formats/1-linear/few_shot
overwrite: false
init_from: /tmp/formats/1-linear/encoder
resume: null
trust_code: false
check_data: true
max_restarts: 3
seed: 0
monitor: null
monitor_mode: null
min_steps: null
global_batch_size: null
lr_scaling:
  rule: null
  base_batch_size: null
  max_lr: null
schedule:
  name: constant
  warmup: 0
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
  max_steps: 2
callbacks: {}
model:
  _target_: lightning_lm.FewShotClassifier
  features:
  - embedding
  - layers
  - form
  - tfidf
  c_values:
  - 1
  - 10
  - 100
  task: null
  class_weights: null
  tune_thresholds: false
data:
  _target_: lightning_lm.TextClassificationData
  train: /tmp/formats/1-linear/texts.csv
  val: null
  test: null
  split: null
  stratify: true
  batch_size: 12
  shuffle: false
logger: {}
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
slurm_job: null
data_bytes:
  train: 455
data_digests:
  train: 406890c44aed6db4
command: lightning-lm train recipe=few_shot init_from=encoder data.batch_size=12 data.train=texts.csv trainer.max_steps=2
  hardware=cpu
run_id: 452601749dcb
derived:
  global_batch_size: 12
  processes: 1
  accumulation: 1
