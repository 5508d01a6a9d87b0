format_version: 1
family: text_detector
arguments:
  channels: 32
  depth: 2
  onnx: null
  recognizer: scene-text-base
task: text detection
description: Finds the lines of text in a photograph, a screenshot or a scan. Trained on photographs, and on drawn
  pages, tables, forms, receipts and screens.
files:
  model.safetensors:
    sha256: c2700fa77c9983d7f5f52db7ee7a76e729fe50d6553a1fabfcd4b81d83b804df
    size: 2922176
scores:
- data: IC03 photographs
  detection_f1: 0.8283
  word_f1: 0.8615
  word_precision: 0.9333
  word_recall: 0.8
  pictures: 38
  command: lightning-lm evaluate checkpoint=text-detector-base data.test=data/photos/ic03_test.parquet
- data: Total-Text photographs
  detection_f1: 0.7258
  word_f1: 0.6883
  word_precision: 0.8341
  word_recall: 0.5859
  pictures: 98
  command: lightning-lm evaluate checkpoint=text-detector-base data.test=data/photos/totaltext_test.parquet
- data: Drawn pages of eleven kinds
  word_f1: 0.964
  lone_digits: 0.857
  amounts: 0.887
  pictures: 66
  command: python zoo_scripts/score_pages.py drawn/pages scene-text-base text-detector-base
license: Apache-2.0; the data has its own terms
data_credit: 1,007 training photographs of Total-Text, and 170 of IC03's SceneTrialTrain. Total-Text (Ch'ng and
  Chan, 2017) is under BSD-3, and its authors ask to be contacted about commercial use. Many of its photographs
  seem to be from the web, and their terms are unchecked. IC03 (Lucas et al., 2003) states no terms. Synthetic text
  is from Wikipedia (CC BY-SA), in the fonts that zoo_scripts/fonts.txt pins.
base:
  name: text-detector-small
  license: Apache-2.0; the data has its own terms
command: python zoo_scripts/marked_photos.py total_text SceneTrialTrain data photos && python zoo_scripts/deepen_detector.py
  start && lightning-lm train recipe=text_detector init_from=start data.train=photos/train.parquet data.val=photos/val.parquet
  data.fonts=fonts/train data.words=data/wiki/enwiki2015_17m.txt.gz data.synthetic=0.55 trainer.max_steps=20000
  output_dir=first && lightning-lm train recipe=text_detector init_from=first/checkpoints/step-00020000.ckpt seed=1
  optimizer.lr=1.2e-3 data.train=photos/train.parquet data.val=photos/val.parquet data.fonts=fonts/train data.words=data/wiki/enwiki2015_17m.txt.gz
  data.synthetic=0.6 trainer.max_steps=10000
training_time: 4 hours of one core of an AMD EPYC (Zen 3)
notes:
- The word scores are end to end, with scene-text-base. Neither F1 is that of the ICDAR competitions.
- Read end to end, 41% of the words in the Total-Text photographs are missed.
- It has seen no real scan or screenshot, only drawn ones. Text must be about 10 pixels high.
- It takes a radio button or a pattern of stars for text, and the recognizer may then read a letter there.
- The weights are those of the last step, which scored best on 100 held-out photographs. No photograph by the photographer
  of the IC03 test set was trained on.
- In the command, total_text is datasets/total_text of github.com/chaocaiwei/test_db at 57b7c37, and SceneTrialTrain
  is in github.com/VyDat-1702/OCR-YOLOv11. `zoo_scripts/fetch_fonts.py fonts` makes fonts/, and `zoo_scripts/drawn_text.py
  fonts/test data/imdb/test.jsonl.gz data/photos/totaltext_test.parquet drawn` makes drawn/.
