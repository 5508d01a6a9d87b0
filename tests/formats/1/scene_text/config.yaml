format_version: 1
name: scene_text
output_dir: /data/v1/scene_text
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
  warmup: 0.03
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
  gradient_clip_val: 2.0
  check_val_every_n_epoch: null
  val_check_interval: 1000
  max_epochs: null
callbacks: {}
model:
  _target_: lightning_lm.SceneTextRecognizer
  rectifier: none
  extractor: compact
  sequence: residual_lstm
  head: ctc
  charset: abdgo
  channels: 16
  hidden_size: 4
  height: 32
  width: 128
  in_channels: 1
  resize: stretch
  max_length: 25
  control_points: 20
data:
  _target_: lightning_lm.SceneTextData
  train: /data/v1/crops
  val: null
  test: null
  split:
  - 9
  - 1
  batch_size: 32
  ratios: null
  synthetic: null
  fonts: null
  words: null
  augment: true
  case_sensitive: false
optimizer:
  name: adam
  lr: 0.003
  betas:
  - 0.9
  - 0.98
  weight_decay: 0.05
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
  train: 0
command: lightning-lm train recipe=scene_text model.channels=16 model.hidden_size=4 model.charset=abdgo data.train=crops
  trainer.max_steps=2 hardware=cpu
derived:
  global_batch_size: 32
  processes: 1
  accumulation: 1
  lr: 0.003
