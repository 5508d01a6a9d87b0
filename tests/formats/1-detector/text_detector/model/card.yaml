format_version: 1
family: text_detector
arguments:
  channels: 4
  onnx: null
  recognizer: scene-text-base
task: text detection
files:
  model.safetensors:
    sha256: 7674d693b731dcdf065e73288214eac2d937c74f9c212f5956952f1235c0a8d7
    size: 68584
scores:
- data: held out from /tmp/formats/1-detector/crops/marks.txt
  split: val
  step: 2
  detection_f1: 0.0
  detection_precision: 0.0
  detection_recall: 0.0
  pictures: 1
command: lightning-lm train recipe=text_detector model.channels=4 data.crop_size=64 data.batch_size=2 data.train=crops/marks.txt
  trainer.max_steps=2 hardware=cpu
training_time: 1 seconds
