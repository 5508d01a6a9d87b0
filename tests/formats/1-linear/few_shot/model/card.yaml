format_version: 1
family: few_shot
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
  - 1
  - 10
  - 100
  features:
  - embedding
  - layers
  - form
  - tfidf
  widths:
    embedding: 4
    layers: 16
task: text, binary
files:
  model.safetensors:
    sha256: e0753fbb431f75c7f7c303fa4131c18326c6df96eb638fc168db29e9fbe982c6
    size: 6072
  terms.json:
    argument: terms
    sha256: 2b5225792d7b90469471dafeadee11e2d73f17dda12b4e0dd62f853d1e73bb73
    size: 1179
  encoder.zip:
    argument: encoder
    sha256: ecb49f67c445d0ce15faf237481e25abc49b5a22075552d922a5f9860d346ad2
    size: 2577
scores:
- data: held out from /tmp/formats/1-linear/texts.csv
  split: val
  accuracy: 1.0
  f1_macro: 1.0
  mcc: 1.0
  calibration_error: 0.03954701924438166
  f1_by_class:
    '0': 1.0
    '1': 1.0
  loss: 0.040425945073366165
  rows: 24
  folds: 5
  baseline_accuracy: 1.0
command: lightning-lm train recipe=few_shot init_from=encoder data.batch_size=12 data.train=texts.csv trainer.max_steps=2
  hardware=cpu
training_time: 1 seconds
