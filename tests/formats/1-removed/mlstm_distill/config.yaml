format_version: 1
name: mlstm_distill
output_dir: /tmp/formats/1-removed/mlstm_distill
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
  save_optimizer: false
card:
  description: null
  license: null
  data_credit: null
trainer:
  num_sanity_val_steps: 0
  log_every_n_steps: 10
  max_steps: 2
  gradient_clip_val: 1.0
  max_epochs: null
callbacks: {}
model:
  _target_: lightning_lm.MLSTMDistillation
  hidden_size: 2
  embedding_size: 2
  num_layers: 1
  dropout: 0.0
  weight_norm: true
  cleaning: none
  unit: 1
  teacher_weight: 4.0
  decay: 0.985
  hints: 0.25
data:
  _target_: lightning_lm.DistillationData
  train: /tmp/formats/1-removed/texts.csv
  val: null
  test: null
  split:
  - 1
  batch_size: 2
  seq_length: 8
  reset: shard
optimizer:
  name: muon
  lr: 0.005
  momentum: 0.95
  weight_decay: 0.02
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
command: lightning-lm train recipe=mlstm_distill model.hidden_size=2 model.embedding_size=2 data.batch_size=2 data.seq_length=8
  model.unit=1 data.train=texts.csv trainer.max_steps=2 hardware=cpu checkpointing.save_optimizer=false
run_id: ae7c47f25e05
derived:
  global_batch_size: 2
  processes: 1
  accumulation: 1
  lr: 0.005
