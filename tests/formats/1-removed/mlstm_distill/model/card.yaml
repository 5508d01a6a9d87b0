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
  unit: 1
  polarity: 1
task: language model
files:
  model.safetensors:
    sha256: 04ed1b5ccd42dfc444cfb4b176919423fc85b4f24655aa486d02ec8d2f55e227
    size: 6432
command: lightning-lm train recipe=mlstm_distill model.hidden_size=2 model.embedding_size=2 data.batch_size=2 data.seq_length=8
  model.unit=1 data.train=texts.csv trainer.max_steps=2 hardware=cpu checkpointing.save_optimizer=false
training_time: 2 seconds
