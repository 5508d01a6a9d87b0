format_version: 1
name: lda
output_dir: /data/v1/lda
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
  name: constant
  warmup: 0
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
  check_val_every_n_epoch: 20
  max_steps: 2
callbacks: {}
model:
  _target_: lightning_lm.TopicModel
  num_topics: 3
  alpha: 0.1
  beta: 0.01
  learn_alpha: false
  sampler: auto
  mh_steps: 2
  tokenizer: words
  lowercase: true
  examples: 3
data:
  _target_: lightning_lm.TopicData
  train: /data/v1/texts.csv
  val: null
  test: null
  split: null
  vocabulary: null
  batch_size: 20000000
  min_count: null
  max_words: null
  drop_commonest: 0
  min_length: 1
  stop_words: null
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
command: lightning-lm train recipe=lda model.num_topics=3 data.train=texts.csv trainer.max_steps=2 hardware=cpu
derived:
  global_batch_size: 20000000
  processes: 1
  accumulation: 1
