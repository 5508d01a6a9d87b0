format_version: 1
family: xlnet
arguments:
  labels:
  - '0'
  - '1'
  task: binary
  class_weights: null
  tune_thresholds: false
  thresholds: null
  max_length: 512
  truncation: both
  pairs: false
  layer_decay: 1.0
  activation_checkpointing: false
  lowercase: true
  vocab_size: 27
  hidden_size: 4
  num_layers: 1
  num_heads: 2
  inner_size: null
  activation: gelu
  norm_eps: 1.0e-12
  max_distance: null
  dropout: 0.1
  attention_dropout: 0.0
  token_dropout: 0.3
task: text, binary
files:
  model.safetensors:
    sha256: f3913e268b7932199b05e919da5d8fd59d2df6c5f1fe0bfc04f51e10b5c99dec
    size: 3608
  spiece.model:
    argument: tokenizer
    sha256: cecadc7366f821e6a4bd9181563e6d302fde57fc2d758ada7dd3e35e41721c6f
    size: 240425
scores:
- data: held out from /data/v1/texts.csv
  split: val
  step: 2
  accuracy: 1.0
  f1_macro: 1.0
  mcc: 0.0
  f1_by_class:
    '0': 0.0
    '1': 1.0
  loss: 0.6928263902664185
  rows: 2
  unlabelled_rows: 0
  truncated_share: 0.0
command: lightning-lm train recipe=xlnet_small model.hidden_size=4 model.num_layers=1 model.vocab_size=40 data.train=texts.csv
  trainer.max_steps=2 hardware=cpu
training_time: 0 seconds
