format_version: 1
family: mlstm_classifier
arguments:
  hidden_size: 2
  embedding_size: 2
  num_layers: 1
  state: h
  pooling:
  - max
  - mean
  all_layers: false
  head_sizes: []
  head_dropout: 0.1
  heads: 1
  word_rows: 0
  word_vectors: 0
  long_bytes: null
  lm_loss_weight: 0.0
  decoder: false
  skip_last_byte: false
  neutral: false
  dropout: 0.0
  weight_norm: true
  vocab_size: 256
  cleaning: none
  unit: null
  polarity: 1
  labels:
  - '0'
  - '1'
  task: binary
  class_weights: null
  tune_thresholds: false
  thresholds: null
  calibrate: true
  calibration_temperature: 0.993
  unescape_html: true
task: text, binary
files:
  model.safetensors:
    sha256: a5fb80fa914f77cd4e0d19785dc8f888829fcefbfa65b239768b9b9ae822f94e
    size: 3392
scores:
- data: held out from texts.csv
  split: val
  step: 2
  accuracy: 1.0
  f1_macro: 1.0
  mcc: 1.0
  calibration_error: 0.498647328198935
  f1_by_class:
    '0': 1.0
    '1': 1.0
  loss: 0.6904643774032593
  rows: 4
  unlabelled_rows: 0
  repeated_rows: 0
  baseline_accuracy: 1.0
command: lightning-lm train recipe=mlstm_finetune model.hidden_size=2 model.embedding_size=2 data.train=texts.csv
  trainer.max_steps=2 hardware=cpu_sharded
training_time: 10 seconds
