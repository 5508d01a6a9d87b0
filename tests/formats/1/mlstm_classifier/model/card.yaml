format_version: 1
family: mlstm_classifier
arguments:
  labels:
  - '0'
  - '1'
  task: binary
  class_weights: null
  tune_thresholds: false
  thresholds: null
  hidden_size: 2
  embedding_size: 2
  num_layers: 1
  dropout: 0.0
  weight_norm: true
  vocab_size: 256
  cleaning: none
  state: h
  pooling:
  - max
  - mean
  all_layers: false
  head_sizes: []
  head_dropout: 0.1
  heads: 1
  lm_loss_weight: 0.0
  decoder: false
  skip_last_byte: false
  neutral: false
  unit: null
  polarity: 1
task: text, binary
files:
  model.safetensors:
    sha256: 28cb4df038f4f9cf3ba03d5202cf49c52afdc804220dc0c7a583a330f6b13b14
    size: 3392
scores:
- data: held out from /data/v1/texts.csv
  split: val
  step: 1
  accuracy: 1.0
  f1_macro: 1.0
  mcc: 0.0
  f1_by_class:
    '0': 0.0
    '1': 1.0
  loss: 0.691145658493042
  rows: 2
  unlabelled_rows: 0
command: lightning-lm train recipe=mlstm_finetune model.hidden_size=2 model.embedding_size=2 data.train=texts.csv
  trainer.max_steps=2 hardware=cpu
training_time: 0 seconds
