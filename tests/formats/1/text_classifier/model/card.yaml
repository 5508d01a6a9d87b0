format_version: 1
family: text_classifier
arguments:
  labels:
  - '0'
  - '1'
  task: binary
  class_weights: null
  tune_thresholds: false
  thresholds: null
  max_length: 16
  truncation: head
  pairs: false
  layer_decay: 1.0
  activation_checkpointing: false
task: text, binary
files:
  model.safetensors:
    sha256: 174f1ac72b9cf01bc41beeba50b3295a7928653dc5918ccd2f1a981d5a895a79
    size: 3952
  encoder.json:
    argument: config
    sha256: bea3eaecc9d41ff4f2d89d50a8a51acab09ee5e559022210572f8abc2c713fb3
    size: 616
  tokenizer.json:
    argument: tokenizer
    sha256: 4d30f4ffdef94d6117f4101a484e073503b9d8d86b5c2cd36a682ec46fb291cb
    size: 1593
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
  loss: 0.6912103891372681
  rows: 2
  unlabelled_rows: 0
  truncated_share: 0.0
command: lightning-lm train recipe=text_classifier init_from=encoder model.max_length=16 data.train=texts.csv trainer.max_steps=2
  hardware=cpu
training_time: 0 seconds
