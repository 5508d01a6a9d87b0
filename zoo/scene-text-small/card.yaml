format_version: 1
family: scene_text
arguments:
  charset: '0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ!"#$%&''()*+,-./:;<=>?@[\]^_`{|}~ '
  rectifier: none
  extractor: compact
  sequence: residual_lstm
  head: ctc
  channels: 192
  hidden_size: 128
  control_points: 20
  max_length: 25
  height: 32
  width: 128
  in_channels: 1
  resize: stretch
  widen: 0.75
task: word recognition
description: Reads a cropped word of 94 ASCII characters and space. Trained on synthetic words, with about a tenth
  of real crops.
files:
  model.safetensors:
    sha256: 2245525ee95757d455d6e982cbce6702a6b4a46ba3063043230abf61377c43ea
    size: 1551528
scores:
- data: IIIT5K
  word_accuracy: 0.8443
  normalized_edit_distance: 0.9425
  command: lightning-lm evaluate checkpoint=scene-text-small data.test=data/words/iiit5k_test
- data: SVT
  word_accuracy: 0.7249
  normalized_edit_distance: 0.8995
  command: lightning-lm evaluate checkpoint=scene-text-small data.test=data/words/svt_test
license: Apache-2.0; the data has its own terms
data_credit: 'The training crops of IIIT5K (Mishra et al., 2012) and SVT (Wang et al., 2011), with the labels of
  Long and Yao (CVPR 2020); they ask to be cited, and the terms of the images are unchecked. Synthetic words are
  from Wikipedia, in Debian''s fonts: 592 files in the first run, and 756 in the second.'
command: lightning-lm train recipe=scene_text hardware=cpu hardware.threads=1 hardware.precision=bf16 optimizer=muon
  optimizer.lr=2e-3 optimizer.weight_decay=0.1 data.train=data/words/iiit5k_train,data/words/svt_train data.synthetic=0.88
  'data.ratios=[2,1]' data.words=data/wiki/enwiki2015_17m.txt.gz data.fonts=fonts data.batch_size=48 trainer.max_steps=18000
  schedule.warmup=200 trainer.val_check_interval=1500 checkpointing.every_steps=1000 output_dir=first && lightning-lm
  train recipe=scene_text init_from=first hardware=cpu hardware.threads=1 hardware.precision=bf16 optimizer=muon
  optimizer.lr=1.5e-3 optimizer.weight_decay=0.1 data.train=data/words/iiit5k_train,data/words/svt_train data.synthetic=0.9
  'data.ratios=[2,1]' data.words=data/wiki/enwiki2015_17m.txt.gz data.fonts=fonts data.batch_size=64 trainer.max_steps=15000
  schedule.warmup=200 trainer.val_check_interval=15000 checkpointing.every_steps=1000
training_time: 130 minutes on one shared core of an AMD EPYC (Zen 5)
notes:
- The scores ignore case and punctuation, as is the custom.
- It saw real crops only of these two sets' training parts, so other photographs will score lower.
- It is weak on strongly curved or vertical words, handwriting, and accents. For lines, prefer scene-text-large.
- It often misses a narrow space, and joins the two words.
