format_version: 1
family: mlstm_classifier
arguments:
  labels:
  - negative
  - neutral
  - positive
  task: multiclass
  class_weights: null
  tune_thresholds: false
  thresholds: null
  unescape_html: true
  calibrate: false
  calibration_temperature: 1.0
  hidden_size: 384
  embedding_size: 64
  num_layers: 1
  dropout: 0.0
  weight_norm: true
  vocab_size: 256
  word_rows: 330017
  cleaning: none
  state: h
  pooling:
  - last
  - mean
  all_layers: false
  head_sizes: []
  head_dropout: 0
  heads: 1
  lm_loss_weight: 0.3
  decoder: true
  skip_last_byte: false
  neutral: false
  unit: 0
  polarity: 1
task: text, multiclass
description: Negative, neutral or positive, for English reviews and posts of any length. Its unit 0 follows the
  sentiment byte by byte, and steers generation.
languages:
- en
files:
  model.safetensors:
    sha256: d8ec0285dff8d82896d3970714de7366955e0d455c4cb52b45556aac3ca35a96
    size: 3947052
scores:
- data: SST
  accuracy: 0.8742
  calibration_error: 0.0106
  neutral_share: 0.0275
  rows: 1821
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-general data.test=data/sst/test.csv hardware.precision=bf16
- data: IMDB
  accuracy: 0.8927
  calibration_error: 0.0258
  neutral_share: 0.0003
  rows: 25000
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-general data.test=data/imdb/test.jsonl.gz
- data: Amazon
  accuracy: 0.8982
  calibration_error: 0.0095
  neutral_share: 0.0038
  rows: 6000
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-general data.test=data/amazon/test.jsonl.gz hardware.precision=bf16
- data: Tweets
  accuracy: 0.6309
  calibration_error: 0.0468
  rows: 12284
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-general data.test=data/tweets/test.jsonl.gz hardware.precision=bf16
- data: CEBaB
  accuracy: 0.7969
  calibration_error: 0.0229
  rows: 1689
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-general data.test=data/cebab/test.jsonl.gz hardware.precision=bf16
- data: DynaSent round 1
  accuracy: 0.655
  calibration_error: 0.0352
  rows: 3600
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-general data.test=data/dynasent/r1_test.jsonl.gz hardware.precision=bf16
- data: Negated sentences
  accuracy: 1.0
  calibration_error: 0.0416
  neutral_share: 0.0
  rows: 20
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-general data.test=tests/negation.csv hardware.precision=bf16
license: Apache-2.0; the data has its own terms
data_credit: 'Labelled texts: IMDB reviews by Maas et al. (ACL 2011), who ask to be cited and state no licence.
  SST by Socher et al. (EMNLP 2013), with no terms stated. Amazon reviews by Blitzer et al. (ACL 2007), published
  for research with no terms stated. Tweets of SemEval 2013 to 2016 (Rosenthal et al., 2017; CC BY 3.0, and Twitter''s
  rules). CEBaB by Abraham et al. (NeurIPS 2022; CC BY 4.0). DynaSent''s dev sets, by Potts et al. (ACL 2021; CC
  BY 4.0). Another 148,000 sentences, prefixes, words and edits of these and of GoEmotions (Demszky et al., ACL
  2020; the copy is Apache-2.0) were model-labelled by the teacher, a fine-tuned copy of Hugging Face''s distilbert-base-uncased-finetuned-sst-2-english
  (Apache-2.0). 11,000 short texts with emoji or ratings were model-labelled, by the rules of zoo_scripts/sentiment_rules.py.'
command: python zoo_scripts/sentiment_texts.py data rows && lightning-lm train recipe=text_classifier init_from=hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english
  hardware=cpu hardware.threads=1 hardware.precision=bf16 data.train=rows/teacher.jsonl 'data.split=[1]' data.batch_size=32
  model.max_length=96 model.head_lr_scale=1 optimizer.lr=7e-5 schedule.warmup=0.05 trainer.max_epochs=1 output_dir=teacher
  && lightning-lm train recipe=distill teacher=teacher init_from=mlstm-sentiment model=mlstm_classifier distillation._target_=lightning_lm.UnitDistillation
  'model.pooling=[last,mean]' model.head_dropout=0 model.lm_loss_weight=0.3 model.calibrate=false hardware=cpu hardware.threads=1
  hardware.precision=bf16 optimizer=muon optimizer.lr=2e-3 schedule.warmup=0.02 data.batch_size=128 data.label_weight=1
  data.train=rows/student.jsonl data.val=rows/val.jsonl trainer.max_epochs=1 output_dir=student && python zoo_scripts/fit_word_bag.py
  student teacher rows mlstm-sentiment-general
training_time: 29 minutes for the teacher, 22 for its labels, 30 for the student and 1 for the bag of words, on
  one core of an AMD EPYC (Zen 4), after mlstm-sentiment
notes:
- mlstm-sentiment-large is more accurate on every set that both were scored on, and faster on long texts.
- Its answer adds the logits of the mLSTM and of a linear model of words and word pairs. The unit shows only the
  mLSTM's view.
- On long product reviews, TF-IDF that was trained on such reviews is a little better.
- Its neutral class covers both plain facts and mixed feelings, and is its weakest. It seldom calls a long review
  neutral.
- It needs opinion words. It misses irony and what takes knowledge of the world, and calls "the nurse was kind and
  the wait was short" negative at 0.55.
- Its calibration was measured only on the kinds of text that it was trained on.
- The unit was taught, not discovered. After a strong opinion it takes a few words to turn. Steered text leans to
  its side, makes little sense, and can be offensive.
- The teacher's 17,564 rows hold 3 of IMDB's test reviews and 1 of SST's test sentences, which those data sets repeat.
  The student's rows were taken from no test or validation text.
