format_version: 1
family: text_classifier
arguments:
  lower_capitals: true
  max_length: 256
  truncation: both
  pairs: false
  layer_decay: 1.0
  head_lr_scale: 1.0
  activation_checkpointing: false
  labels:
  - negative
  - neutral
  - positive
  task: multiclass
  class_weights: null
  tune_thresholds: false
  thresholds: null
  calibrate: true
  calibration_temperature: 1.506
  unescape_html: true
task: text, multiclass
description: Negative, neutral or positive, for English text of many kinds. It is a LoRA adapter and a head, and
  needs the hf extra. Its base is RoBERTa, a download of 499 MB on first use.
languages:
- en
files:
  model.safetensors:
    sha256: 1d73c5db4fbbac66465e5b217bc14eca0320f97cefb480c5c50eddd2178c8f52
    size: 3861542
scores:
- data: SST
  accuracy: 0.9336
  calibration_error: 0.0178
  neutral_share: 0.0137
  rows: 1821
  command: lightning-lm evaluate checkpoint=roberta-sentiment data.test=data/sst/test.csv
- data: IMDB, 3,000 drawn reviews
  accuracy: 0.9317
  calibration_error: 0.0136
  neutral_share: 0.0003
  truncated_share: 0.395
  rows: 3000
  command: lightning-lm evaluate checkpoint=roberta-sentiment data.test=held-out/imdb-sample.jsonl
- data: Amazon
  accuracy: 0.94
  calibration_error: 0.012
  neutral_share: 0.0035
  truncated_share: 0.1117
  rows: 6000
  command: lightning-lm evaluate checkpoint=roberta-sentiment data.test=data/amazon/test.jsonl.gz
- data: Tweets
  accuracy: 0.7056
  calibration_error: 0.0384
  rows: 12284
  command: lightning-lm evaluate checkpoint=roberta-sentiment data.test=data/tweets/test.jsonl.gz
- data: CEBaB
  accuracy: 0.8709
  calibration_error: 0.0257
  rows: 1689
  command: lightning-lm evaluate checkpoint=roberta-sentiment data.test=data/cebab/test.jsonl.gz
- data: DynaSent round 1
  accuracy: 0.7503
  calibration_error: 0.0191
  rows: 3600
  command: lightning-lm evaluate checkpoint=roberta-sentiment data.test=data/dynasent/r1_test.jsonl.gz
- data: SST in capitals
  accuracy: 0.9357
  calibration_error: 0.0185
  neutral_share: 0.0154
  rows: 1821
  command: lightning-lm evaluate checkpoint=roberta-sentiment data.test=held-out/sst-capitals.jsonl
- data: Course reviews, an unseen kind
  accuracy: 0.9332
  calibration_error: 0.0129
  neutral_share: 0.0534
  rows: 524
  command: lightning-lm evaluate checkpoint=roberta-sentiment data.test=held-out/courses-english.jsonl
- data: Editorials, an unseen kind
  accuracy: 0.7096
  calibration_error: 0.0293
  rows: 5190
  command: lightning-lm evaluate checkpoint=roberta-sentiment data.test=held-out/editorials.jsonl
- data: Financial news, an unseen kind
  accuracy: 0.6917
  calibration_error: 0.0393
  rows: 4846
  command: lightning-lm evaluate checkpoint=roberta-sentiment data.test=held-out/financial-news.jsonl
license: Apache-2.0; its base is under MIT, and the data has its own terms
data_credit: 'Labelled texts: SST by Socher et al. (EMNLP 2013), with no terms stated. IMDB reviews by Maas et al.
  (ACL 2011), who ask to be cited and state no licence. Amazon reviews by Blitzer et al. (ACL 2007), published for
  research with no terms stated. Tweets of SemEval 2013 to 2016 (Rosenthal et al., 2017; CC BY 3.0, and Twitter''s
  rules). CEBaB by Abraham et al. (NeurIPS 2022; CC BY 4.0). DynaSent''s dev sets, by Potts et al. (ACL 2021; CC
  BY 4.0). GoEmotions (Demszky et al., ACL 2020; the copy is Apache-2.0), with its emotions grouped by side. Other
  rows were model-labelled, by the rules of zoo_scripts/adapter_texts.py: captions of STS-B (Cer et al., SemEval
  2017; mixed terms), questions of TREC (Li and Roth, 2002; no terms stated), messages of Banking77 (Casanueva et
  al., 2020; CC BY 4.0), and made-up filler, emoji and ratings.'
base:
  name: hf:FacebookAI/roberta-base
  license: mit
adapter:
  base: hf:FacebookAI/roberta-base@e2da8e2f811d1448a5b465c236feacd80ffbac7b
  arguments:
  - config
  - tokenizer
  rank: 8
  alpha: 16
command: python zoo_scripts/adapter_texts.py data rows && lightning-lm train recipe=text_classifier init_from=hf:FacebookAI/roberta-base
  model.lora.rank=8 model.truncation=both model.attention_dropout=0 model.head_lr_scale=1 model.tune_thresholds=false
  optimizer.lr=4e-4 schedule.warmup=0.04 trainer.max_epochs=1 trainer.val_check_interval=1000 data.train=rows/train.jsonl
  data.val=rows/val.jsonl hardware=cpu hardware.threads=1 output_dir=first && python zoo_scripts/second_stage.py
  first/checkpoints/step-00004337.ckpt rows roberta-sentiment
training_time: 5.4 hours for the first stage and 32 minutes for the second, on one shared core of an Intel Xeon
  (Ice Lake)
notes:
- It reads 256 tokens, about 200 words. Of a longer text it reads the first 63 and the last 191, and says so.
- Its neutral class covers both plain facts and mixed feelings, and is its weakest.
- It misses irony, and takes faint praise for praise.
- It reads a text that is mostly capitals in lower case.
- zoo_scripts/held_out.py makes the sets in held-out/, and zoo_scripts/sources.tsv credits them. It was trained
  on no course review, editorial or financial news. Apart from case, handles and punctuation, its rows do repeat
  3 of the editorials' sentences, 1 of the course reviews and 4 test tweets.
- The second stage and the reading of capitals were added after the first stage had been scored on test sets. Validation
  rows then decided that both stay.
