format_version: 1
family: mlstm_classifier
arguments:
  labels:
  - negative
  - positive
  task: binary
  class_weights: null
  tune_thresholds: false
  thresholds: null
  unescape_html: true
  hidden_size: 384
  embedding_size: 64
  num_layers: 1
  dropout: 0.0
  weight_norm: true
  vocab_size: 256
  cleaning: none
  state: h
  pooling: mean
  all_layers: false
  head_sizes: []
  head_dropout: 0.0
  heads: 1
  lm_loss_weight: 0.0
  decoder: true
  skip_last_byte: false
  neutral: false
  unit: 0
  polarity: 1
task: text, binary
description: Tells negative from positive film reviews. Its unit 0 follows the sentiment byte by byte, and steers
  generation.
languages:
- en
files:
  model.safetensors:
    sha256: b3589e80f5dff97b6ae6e3e6090877069b8ffa7b074c15b2080c6207868ada82
    size: 1963788
scores:
- data: IMDB
  accuracy: 0.8968
  f1_macro: 0.8968
  rows: 25000
  command: lightning-lm evaluate checkpoint=mlstm-sentiment data.test=data/imdb/test.jsonl.gz hardware.precision=bf16
- data: SST
  accuracy: 0.8369
  f1_macro: 0.8368
  rows: 1821
  command: lightning-lm evaluate checkpoint=mlstm-sentiment data.test=data/sst/test.csv
license: Apache-2.0; the data has its own terms
data_credit: IMDB reviews by Maas et al. (ACL 2011), who ask to be cited and state no licence. SST sentences by
  Socher et al. (EMNLP 2013), with no terms stated. Sentences of IMDB's unlabelled reviews were model-labelled by
  Hugging Face's distilbert-base-uncased-finetuned-sst-2-english (Apache-2.0), which learned from SST's training
  set.
command: python examples/label_sentences.py data/imdb/unsup.jsonl.gz sentences.csv && lightning-lm train recipe=mlstm_distill
  init_from=mlstm-reviews hardware=cpu hardware.threads=1 hardware.precision=bf16 data.train=data/imdb/unsup.jsonl.gz,data/imdb/train.jsonl.gz,data/sst/train.csv,sentences.csv
  data.exclude=data/imdb/test.jsonl.gz trainer.max_steps=4500 output_dir=taught && lightning-lm train recipe=mlstm_transfer
  init_from=taught hardware=cpu hardware.threads=1 hardware.precision=bf16 model.state=h model.pooling=mean 'model.c_values=[2,16]'
  'model.labels=[negative,positive]' data.train=data/imdb/train.jsonl.gz,data/sst/train.csv data.exclude=data/imdb/test.jsonl.gz
  'data.split=[19,1]' model.unit=0
training_time: 65 minutes on one shared core of an AMD EPYC (Zen 5), after mlstm-reviews
notes:
- The command ran on release 0.1.0. Later ones have neither its script nor the recipe mlstm_distill.
- The unit was taught, not discovered. Its targets were model-labelled, by a linear model of words and word pairs.
- Like that teacher, it mostly adds up words. It misses irony and much plain negation. It calls "I am not happy."
  positive at 0.999, and gets 10 of 20 short negated sentences right.
- It has no neutral class and is far too sure of short texts. It calls "Five stars." and smiling emoji negative at
  over 0.99.
- It knows other products only through the words that they share with films. On Amazon reviews it scores 81.5%,
  and TF-IDF trained on them 90.4%. For anything but films, use mlstm-sentiment-large.
- Steered text is plainly positive or negative, and makes little sense.
