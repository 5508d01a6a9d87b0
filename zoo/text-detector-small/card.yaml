format_version: 1
family: text_detector
arguments:
  channels: 32
  onnx: null
  recognizer: scene-text-base
task: text detection
description: Finds the lines of text in a photograph, a screenshot or a scan. Trained on photographs, and as much
  on synthetic pages, screens and signs. text-detector-base finds more.
files:
  model.safetensors:
    sha256: 657a3fa33d0f80ad163320e38d87e43eae9c4a37970e17dc4f43eaf33c9513d5
    size: 1844704
scores:
- data: IC03 photographs
  detection_f1: 0.7885
  word_f1: 0.8706
  word_precision: 0.9652
  word_recall: 0.7929
  pictures: 38
  command: lightning-lm evaluate checkpoint=text-detector-small data.test=data/photos/ic03_test.parquet
- data: Total-Text photographs
  detection_f1: 0.5996
  word_f1: 0.6655
  word_precision: 0.817
  word_recall: 0.5613
  pictures: 98
  command: lightning-lm evaluate checkpoint=text-detector-small data.test=data/photos/totaltext_test.parquet
- data: Drawn pages of eleven kinds
  word_f1: 0.931
  lone_digits: 0.412
  amounts: 0.875
  pictures: 66
  command: python zoo_scripts/score_pages.py drawn/pages scene-text-base text-detector-small
license: Apache-2.0; the data has its own terms
data_credit: 559 training photographs of Total-Text. Total-Text (Ch'ng and Chan, 2017) is under BSD-3, and its authors
  ask to be contacted about commercial use. Many of them seem to be from the web, and their terms are unchecked.
  Synthetic text is from Wikipedia (CC BY-SA), in the Debian fonts that zoo_scripts/fonts.txt pins. The scores also
  use IC03 (Lucas et al., 2003).
command: lightning-lm train recipe=text_detector hardware=cpu hardware.threads=1 data.train=data/photos/totaltext_train.parquet
  'data.split=[15,1]' data.synthetic=0.5 data.fonts=fonts/train data.words=data/wiki/enwiki2015_17m.txt.gz checkpointing.every_steps=250
  hardware.precision=bf16
training_time: 31 minutes of one core of an AMD EPYC (Zen 5)
notes:
- The word scores are end to end, with scene-text-base. Neither F1 is that of the ICDAR competitions.
- Read end to end, over 40% of the words in the Total-Text photographs are missed.
- It has seen no real scan or screenshot, only drawn ones. Text must be about 10 pixels high, and a thin
  character that stands alone, such as a 1 in a table, can be missed.
- The weights are those of step 5,000 of 5,500, which scored best on the held-out photographs.
- '`zoo_scripts/fetch_fonts.py fonts` makes fonts/, and `zoo_scripts/drawn_text.py fonts/test data/imdb/test.jsonl.gz
  data/photos/totaltext_test.parquet drawn` makes drawn/.'
