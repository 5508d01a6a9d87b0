format_version: 1
family: xlnet
arguments:
  labels:
  - negative
  - positive
  task: binary
  class_weights: null
  tune_thresholds: false
  thresholds: null
  unescape_html: true
  max_length: 512
  truncation: both
  pairs: false
  layer_decay: 1.0
  activation_checkpointing: false
  lowercase: true
  vocab_size: 16000
  hidden_size: 128
  num_layers: 2
  num_heads: 2
  inner_size: null
  activation: gelu
  norm_eps: 1.0e-12
  max_distance: null
  dropout: 0.1
  attention_dropout: 0.0
  token_dropout: 0.3
task: text, binary
description: An XLNet of two layers, trained from scratch to tell negative from positive film reviews.
languages:
- en
files:
  model.safetensors:
    sha256: 812f39f93933e56050c2094c94c696011d2937358e08e6ab54155afe920c4732
    size: 4992636
  spiece.model:
    argument: tokenizer
    sha256: 12105cbe55b8238cba5a5589b090fe3a5d7e2cd8ad41a6491876a9b5a60c589a
    size: 524293
scores:
- data: IMDB
  accuracy: 0.8834
  f1_macro: 0.8833
  rows: 25000
  command: lightning-lm evaluate checkpoint=xlnet-small-imdb data.test=data/imdb/test.jsonl.gz hardware.precision=bf16
- data: SST
  accuracy: 0.7946
  f1_macro: 0.7946
  rows: 1821
  command: lightning-lm evaluate checkpoint=xlnet-small-imdb data.test=data/sst/test.csv
license: Apache-2.0; the data has its own terms
data_credit: IMDB reviews by Maas et al. (ACL 2011), who ask to be cited and state no licence. SST sentences by
  Socher et al. (EMNLP 2013), with no terms stated.
command: lightning-lm train recipe=xlnet_small hardware=cpu hardware.threads=1 hardware.precision=bf16 model.vocab_size=16000
  data.train=data/imdb/train.jsonl.gz,data/sst/train.csv data.exclude=data/imdb/test.jsonl.gz 'data.split=[19,1]'
  'model.labels=[negative,positive]' trainer.max_epochs=4
training_time: 25 minutes on one shared core of an AMD EPYC (Zen 5)
notes:
- It had no pretraining, and does a little worse than a model of words and word pairs.
- Most of its training was on whole reviews. It is weaker on single sentences, negation and irony, and has no neutral
  class.
- It reads at most 512 tokens, from both ends of a longer text.
