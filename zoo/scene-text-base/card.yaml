format_version: 1
family: scene_text
arguments:
  charset: 0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~ àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþÿăąćčďđęěğĺľłńňőœŕřśşšţťůűźżžșțÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÐÑÒÓÔÕÖØÙÚÛÜÝÞŸĂĄĆČĎĐĘĚĞĹĽŁŃŇŐŒŔŘŚŞŠŢŤŮŰŹŻŽȘȚßıİ€£¥¢₹₽₩§©®™°±×÷«»¿¡•·–—‘’“”„µ²³½¼¾
  rectifier: none
  extractor: deep_compact
  sequence: mixer_lstm
  head: ctc
  channels: 192
  hidden_size: 128
  control_points: 20
  max_length: 25
  height: 32
  width: 128
  in_channels: 1
  resize: stretch
  widen: 1.0
  charset_repeats: false
  decoding: search
task: word recognition
description: Reads a cropped word or line, in the Latin letters of Western and Central Europe, digits, and common
  signs. It continues scene-text-small, on synthetic text with about a third of real crops.
files:
  model.safetensors:
    sha256: 0dd88faf3e58c3f71b790579c3b4a95c7c60cfb3730194de655e36661e9fb99e
    size: 3948758
  lexicon.tsv:
    argument: lexicon
    sha256: b9764666bf448ba1fbe307dc8f7c57398d00c4c69ccdf5f8af8460ed90e73632
    size: 695448
scores:
- data: IIIT5K
  word_accuracy: 0.8933
  exact_accuracy: 0.843
  images: 3000
  command: lightning-lm evaluate checkpoint=scene-text-base data.test=data/words/iiit5k_test
- data: SVT
  word_accuracy: 0.8393
  exact_accuracy: 0.8053
  images: 647
  command: lightning-lm evaluate checkpoint=scene-text-base data.test=data/words/svt_test
- data: IC15
  word_accuracy: 0.7361
  exact_accuracy: 0.6845
  images: 2073
  command: lightning-lm evaluate checkpoint=scene-text-base data.test=data/words_more/ic15_test.parquet
- data: Total-Text
  word_accuracy: 0.7514
  exact_accuracy: 0.682
  images: 2192
  command: lightning-lm evaluate checkpoint=scene-text-base data.test=data/words_more/totaltext_test.parquet
- data: Drawn lines of 40 characters
  word_accuracy: 0.968
  exact_accuracy: 0.914
  images: 500
  command: lightning-lm evaluate checkpoint=scene-text-base data.test=drawn/lines
license: Apache-2.0, and CC BY-SA for lexicon.tsv; the data has its own terms
data_credit: The training crops of IIIT5K (Mishra et al., 2012) and SVT (Wang et al., 2011), with the labels of
  Long and Yao (CVPR 2020), which ask to be cited; of IC03 (Lucas et al., 2003), which states no terms; of IC15
  (Karatzas et al., 2015), under CC BY 4.0; and of Total-Text, whose photographs are also backgrounds. Total-Text
  (Ch'ng and Chan, 2017) is under BSD-3, and its authors ask to be contacted about commercial use. The terms of
  the images themselves are unchecked. Synthetic text is from Wikipedia (CC BY-SA), in the Debian fonts that zoo_scripts/fonts.txt
  pins. The lexicon counts Wikipedia's words.
command: lightning-lm train recipe=scene_text_base init_from=scene-text-small model.extractor=deep_compact model.sequence=mixer_lstm
  model.widen=1.0 model.charset=charset.txt model.decoding=search model.lexicon=data/wiki/enwiki2015_17m.txt.gz
  model.freeze_norms=true hardware=cpu hardware.threads=1 data.train=data/words/iiit5k_train,data/words/svt_train,data/words_more/ic03_train.parquet,data/words_more/ic15_train.parquet,data/words_more/totaltext_train.parquet
  'data.ratios=[25,5,11,40,75]' 'data.split=[19,1]' data.synthetic=0.64 data.words=data/wiki/enwiki2015_17m.txt.gz
  data.fonts=fonts/train data.backgrounds=data/photos/totaltext_train.parquet checkpointing.every_steps=250 hardware.precision=bf16
training_time: 65 minutes on one core of an AMD EPYC (Zen 5), after those of scene-text-small
notes:
- scene-text-large is more accurate, and slower.
- word_accuracy ignores case and punctuation, as is the custom. exact_accuracy does not.
- It saw the training parts of all four test sets, so other photographs will score lower. Do not score it on IC13,
  which reuses the photographs of IC03.
- The lexicon is English, and leans an unsure reading towards a word. For codes, set model.lexicon=null.
- It learnt accented letters and currency signs from synthetic text only. It is weak on handwriting and on strongly
  curved words.
- The weights are those of step 7,000 of 8,400, which scored best on the held-out crops.
- In the command, charset.txt holds the characters of `charset` above. `zoo_scripts/fetch_fonts.py fonts` makes fonts/,
  and `zoo_scripts/drawn_text.py fonts/test data/imdb/test.jsonl.gz data/photos/totaltext_test.parquet drawn` makes
  drawn/.
