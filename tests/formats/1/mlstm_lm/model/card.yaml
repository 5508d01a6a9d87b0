format_version: 1
family: mlstm_lm
arguments:
  hidden_size: 2
  embedding_size: 2
  num_layers: 1
  dropout: 0.0
  weight_norm: true
  vocab_size: 256
  cleaning: none
  unit: null
  polarity: 1
task: language model
files:
  model.safetensors:
    sha256: 3a37975909c795417eff7c7fec6f586345f07133d85e914040b8be6f690495bf
    size: 6432
scores:
- data: held out from /data/v1/texts.csv
  split: val
  step: 2
  bits_per_byte: 8.00375080308086
  bytes: 15
- data: held out from /data/v1/texts.csv
  split: test
  bits_per_byte: 7.982491912952607
  bytes: 10
command: lightning-lm train recipe=mlstm_lm model.hidden_size=2 model.embedding_size=2 data.batch_size=2 data.seq_length=8
  data.train=texts.csv trainer.max_steps=2 hardware=cpu
training_time: 0 seconds
