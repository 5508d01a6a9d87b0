format_version: 1
family: scene_text
arguments:
  charset: abdgo
  rectifier: none
  extractor: compact
  sequence: residual_lstm
  head: ctc
  channels: 16
  hidden_size: 4
  control_points: 20
  max_length: 25
  height: 32
  width: 128
  in_channels: 1
  resize: stretch
task: word recognition
files:
  model.safetensors:
    sha256: adf68449187202e47aad208e3ebd495962a335c81c867d8e1c325d893a7831b0
    size: 21144
scores:
- data: held out from /data/v1/crops
  split: val
  step: 2
  word_accuracy: 0.0
  normalized_edit_distance: 0.25
  character_error_rate: 2.25
  images: 1
  unreadable_images: 0
command: lightning-lm train recipe=scene_text model.channels=16 model.hidden_size=4 model.charset=abdgo data.train=crops
  trainer.max_steps=2 hardware=cpu
training_time: 0 seconds
