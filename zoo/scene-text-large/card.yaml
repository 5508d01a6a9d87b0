format_version: 1
family: scene_text
arguments:
  charset: 0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~ àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþÿăąćčďđęěğĺľłńňőœŕřśşšţťůűźżžșțÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÐÑÒÓÔÕÖØÙÚÛÜÝÞŸĂĄĆČĎĐĘĚĞĹĽŁŃŇŐŒŔŘŚŞŠŢŤŮŰŹŻŽȘȚßıİ€£¥¢₹₽₩§©®™°±×÷«»¿¡•·–—‘’“”„µ²³½¼¾
  rectifier: none
  extractor: wide_compact
  sequence: mixer_lstm
  head: ctc
  channels: 256
  hidden_size: 128
  control_points: 20
  max_length: 25
  height: 32
  width: 128
  in_channels: 3
  resize: stretch
  widen: 1.0
  charset_repeats: false
  decoding: search
task: word recognition
description: Reads a cropped word or line in colour, in the Latin letters of Western and Central Europe, digits,
  and common signs. It is scene-text-base, grown to 5 million parameters and trained further on drawn signs and
  documents, with 28% of real crops.
files:
  model.safetensors:
    sha256: 1f2fe84f361d590333b7c9057bdf1571249f834fde3ac49b9425f96c9ca46969
    size: 10013694
  lexicon.tsv:
    argument: lexicon
    sha256: b9764666bf448ba1fbe307dc8f7c57398d00c4c69ccdf5f8af8460ed90e73632
    size: 695448
scores:
- data: IIIT5K
  word_accuracy: 0.9227
  exact_accuracy: 0.8787
  images: 3000
  command: lightning-lm evaluate checkpoint=scene-text-large data.test=data/words/iiit5k_test
- data: SVT
  word_accuracy: 0.8733
  exact_accuracy: 0.8439
  images: 647
  command: lightning-lm evaluate checkpoint=scene-text-large data.test=data/words/svt_test
- data: IC15
  word_accuracy: 0.7776
  exact_accuracy: 0.7226
  images: 2073
  command: lightning-lm evaluate checkpoint=scene-text-large data.test=data/words_more/ic15_test.parquet
- data: Total-Text
  word_accuracy: 0.776
  exact_accuracy: 0.7085
  images: 2192
  command: lightning-lm evaluate checkpoint=scene-text-large data.test=data/words_more/totaltext_test.parquet
- data: Drawn lines of 40 characters
  word_accuracy: 0.982
  exact_accuracy: 0.934
  images: 500
  command: lightning-lm evaluate checkpoint=scene-text-large data.test=drawn/lines
- data: IC03 photographs
  word_f1: 0.8528
  word_precision: 0.904
  word_recall: 0.8071
  pictures: 38
  command: lightning-lm evaluate checkpoint=scene-text-large detect=true data.test=data/photos/ic03_test.parquet
- data: Total-Text photographs
  word_f1: 0.7109
  word_precision: 0.8256
  word_recall: 0.6242
  pictures: 98
  command: lightning-lm evaluate checkpoint=scene-text-large detect=true data.test=data/photos/totaltext_test.parquet
- data: Drawn pages of eleven kinds
  word_f1: 0.98
  lone_digits: 0.989
  amounts: 0.971
  pictures: 66
  command: python zoo_scripts/score_pages.py drawn/pages scene-text-large text-detector-base
license: Apache-2.0, and CC BY-SA for lexicon.tsv; the data has its own terms
data_credit: The training crops of IIIT5K (Mishra et al., 2012) and SVT (Wang et al., 2011), with the labels of
  Long and Yao (CVPR 2020), which ask to be cited; of IC03 (Lucas et al., 2003), which states no terms; of IC15
  (Karatzas et al., 2015), under CC BY 4.0; and of Total-Text, whose photographs are also backgrounds. Total-Text
  (Ch'ng and Chan, 2017) is under BSD-3, and its authors ask to be contacted about commercial use. The terms of
  the images themselves are unchecked. Synthetic text is from Wikipedia (CC BY-SA), in the Debian fonts that zoo_scripts/fonts.txt
  pins. The lexicon counts Wikipedia's words.
base:
  name: scene-text-base
  license: Apache-2.0, and CC BY-SA for lexicon.tsv; the data has its own terms
command: python zoo_scripts/reader_data.py data fonts crops && python zoo_scripts/grow_reader.py crops/train.parquet
  start && lightning-lm train recipe=scene_text_base init_from=start model.freeze_norms=true data.train=crops/train.parquet
  data.val=crops/val/held_out.parquet,crops/val/cells.parquet,crops/val/lines.parquet data.synthetic=0.72 data.styles.sign=42
  data.styles.printed=16 data.styles.line=39 data.styles.blank=3 data.fonts=fonts/train data.words=data/wiki/enwiki2015_17m.txt.gz
  data.backgrounds=crops/photos.parquet trainer.max_steps=20000 hardware=cpu hardware.precision=bf16
training_time: About 3.5 hours on two cores of an AMD EPYC (Zen 5), after those of scene-text-base
notes:
- word_accuracy ignores case and punctuation, as is the custom. exact_accuracy does not.
- It saw the training parts of all four test sets, so other photographs will score lower. Do not score it on IC13,
  which reuses the photographs of IC03.
- The scores on whole images are with text-detector-base. On IC03's photographs it finds more words than scene-text-base,
  and gives more wrong ones.
- The lexicon is English, and leans an unsure reading towards a word. For codes, set model.lexicon=null.
- It learnt accented letters and currency signs from synthetic text only. It is weak on handwriting and on strongly
  curved words.
- It can lose an accent in clean print, as in Miller for Müller, and take an O beside digits for a zero.
- It has seen no real scan, receipt or screenshot, only drawn ones.
- The weights are those of the last step, which scored best on the held-out crops and on drawn cells and lines together.
- '`zoo_scripts/fetch_fonts.py fonts` makes fonts/, and `zoo_scripts/drawn_text.py fonts/test data/imdb/test.jsonl.gz
  data/photos/totaltext_test.parquet drawn` makes drawn/.'
