format_version: 1
name: text_detector
output_dir: /tmp/formats/1-detector/text_detector
overwrite: false
init_from: null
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
  name: linear
  warmup: 0.02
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
  gradient_clip_val: 5.0
  check_val_every_n_epoch: null
  val_check_interval: 1000
  max_epochs: null
callbacks: {}
model:
  _target_: lightning_lm.TextDetector
  channels: 4
data:
  _target_: lightning_lm.TextDetectorData
  train: /tmp/formats/1-detector/crops/marks.txt
  val: null
  test: null
  split:
  - 9
  - 1
  batch_size: 2
  crop_size: 64
  image_folder: null
  synthetic: null
  fonts: null
  words: null
optimizer:
  name: muon
  lr: 0.003
  momentum: 0.95
  weight_decay: 0.1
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
  train: 163
data_digests:
  train: b1f02b6b0905ae62
command: lightning-lm train recipe=text_detector model.channels=4 data.crop_size=64 data.batch_size=2 data.train=crops/marks.txt
  trainer.max_steps=2 hardware=cpu
run_id: e3ce5321f260
derived:
  global_batch_size: 2
  processes: 1
  accumulation: 1
  lr: 0.003
