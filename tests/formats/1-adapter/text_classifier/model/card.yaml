format_version: 1
family: text_classifier
arguments:
  max_length: 16
  truncation: head
  pairs: false
  layer_decay: 1.0
  head_lr_scale: 1.0
  activation_checkpointing: false
  labels:
  - '0'
  - '1'
  task: binary
  class_weights: null
  tune_thresholds: false
  thresholds: null
  calibrate: true
  calibration_temperature: 1.002
  unescape_html: true
task: text, binary
files:
  model.safetensors:
    sha256: a6a99f488e9ccd6053b12998eaecb8fc297964b6b37d3bccc038a42505a1fe38
    size: 2488
  encoder.json:
    argument: config
    sha256: bea3eaecc9d41ff4f2d89d50a8a51acab09ee5e559022210572f8abc2c713fb3
    size: 616
  tokenizer.json:
    argument: tokenizer
    sha256: 4d30f4ffdef94d6117f4101a484e073503b9d8d86b5c2cd36a682ec46fb291cb
    size: 1593
scores:
- data: held out from texts.csv
  split: val
  step: 2
  accuracy: 0.5
  f1_macro: 0.3333333333333333
  mcc: 0.0
  calibration_error: 0.012632809643462695
  f1_by_class:
    '0': 0.6666666666666666
    '1': 0.0
  loss: 0.6934099197387695
  rows: 4
  unlabelled_rows: 0
  truncated_share: 0.0
  repeated_rows: 0
  baseline_accuracy: 1.0
base:
  name: encoder
adapter:
  base: encoder
  digest: 3759000860482aa7
  rank: 2
  alpha: 4
command: lightning-lm train recipe=text_classifier init_from=encoder model.max_length=16 model.lora.rank=2 optimizer.lr=0.1
  model.head_lr_scale=1 data.train=texts.csv trainer.max_steps=2 hardware=cpu
training_time: 1 seconds
