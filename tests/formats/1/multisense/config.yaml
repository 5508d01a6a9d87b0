format_version: 1
name: multisense
output_dir: /data/v1/multisense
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
  warmup: 0
  final_ratio: 0.0001
early_stopping:
  patience: null
  min_delta: 0.0
checkpointing:
  every_steps: null
  every_minutes: 2
  keep: 2
  save_optimizer: true
card:
  description: null
  license: null
  data_credit: null
trainer:
  num_sanity_val_steps: 0
  log_every_n_steps: 1
  max_epochs: null
  max_steps: 2
callbacks: {}
model:
  _target_: lightning_lm.MultiSenseEmbedding
  embedding_size: 21
  senses: 3
  top_words: 5000
  sense_words: null
  assignment: window
  window: 5
  subsample: 0
  tokenizer: words
  lowercase: true
data:
  _target_: lightning_lm.WordVectorData
  train: /data/v1/texts.csv
  val: null
  test: null
  batch_size: 1000000
  min_count: 5
  max_words: null
  drop_commonest: 0
  min_length: 1
  stop_words: null
optimizer:
  name: sgd
  lr: 0.025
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
command: lightning-lm train recipe=multisense model.embedding_size=21 model.subsample=0 data.train=texts.csv trainer.max_steps=2
  hardware=cpu
derived:
  global_batch_size: 1000000
  processes: 1
  accumulation: 1
  lr: 0.025
