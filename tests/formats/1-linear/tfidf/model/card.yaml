format_version: 1
family: tfidf
arguments:
  labels:
  - '0'
  - '1'
  task: binary
  class_weights: null
  tune_thresholds: false
  thresholds: null
  calibrate: false
  calibration_temperature: 1.0
  c_values:
  - 3
  - 30
task: text, binary
files:
  model.safetensors:
    sha256: 0599bb145bae1df20498354933618c324869d62be6fab3d432f4b12c4adafa47
    size: 856
  terms.json:
    argument: terms
    sha256: 2b5225792d7b90469471dafeadee11e2d73f17dda12b4e0dd62f853d1e73bb73
    size: 1179
scores:
- data: held out from /tmp/formats/1-linear/texts.csv
  split: val
  accuracy: 1.0
  f1_macro: 1.0
  mcc: 1.0
  calibration_error: 0.04105163405234729
  f1_by_class:
    '0': 1.0
    '1': 1.0
  loss: 0.04210076853632927
  rows: 24
  folds: 5
  baseline_accuracy: 1.0
command: lightning-lm train recipe=tfidf data.batch_size=12 data.train=texts.csv trainer.max_steps=2 hardware=cpu
training_time: 1 seconds
