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
  calibration_temperature: 1.788
  unescape_html: true
task: text, multiclass
description: Negative, neutral or positive, for text in many languages. It is a LoRA adapter and a head, and needs
  the hf extra. Its base is XLM-RoBERTa, a download of 1.1 GB on first use.
files:
  model.safetensors:
    sha256: 5708f220d8633fd43a93a413be61707808956d152509424ee89d25948aefddc2
    size: 3861542
scores:
- data: XLM-T's tweets, Arabic
  accuracy: 0.654
  f1_macro: 0.6534
  calibration_error: 0.0691
  rows: 870
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/tweets-arabic.jsonl
- data: XLM-T's tweets, English
  accuracy: 0.669
  f1_macro: 0.6601
  calibration_error: 0.0661
  rows: 870
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/tweets-english.jsonl
- data: XLM-T's tweets, French
  accuracy: 0.7034
  f1_macro: 0.7026
  calibration_error: 0.0765
  rows: 870
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/tweets-french.jsonl
- data: XLM-T's tweets, German
  accuracy: 0.7724
  f1_macro: 0.7718
  calibration_error: 0.0878
  rows: 870
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/tweets-german.jsonl
- data: XLM-T's tweets, Hindi
  accuracy: 0.5586
  f1_macro: 0.5578
  calibration_error: 0.0241
  rows: 870
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/tweets-hindi.jsonl
- data: XLM-T's tweets, Italian
  accuracy: 0.6931
  f1_macro: 0.6922
  calibration_error: 0.0634
  rows: 870
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/tweets-italian.jsonl
- data: XLM-T's tweets, Portuguese
  accuracy: 0.7207
  f1_macro: 0.7204
  calibration_error: 0.1095
  rows: 870
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/tweets-portuguese.jsonl
- data: XLM-T's tweets, Spanish
  accuracy: 0.6908
  f1_macro: 0.6851
  calibration_error: 0.075
  rows: 870
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/tweets-spanish.jsonl
- data: SST
  accuracy: 0.9028
  f1_macro: 0.9028
  calibration_error: 0.0617
  neutral_share: 0.0165
  rows: 1821
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=data/sst/test.csv
- data: SST in capitals
  accuracy: 0.9061
  f1_macro: 0.9061
  calibration_error: 0.061
  neutral_share: 0.0203
  rows: 1821
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/sst-capitals.jsonl
- data: Course reviews, an unseen kind
  accuracy: 0.9237
  f1_macro: 0.8714
  calibration_error: 0.0427
  neutral_share: 0.0744
  rows: 524
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/courses-english.jsonl
- data: Course reviews in 20 other languages, an unseen kind
  accuracy: 0.8544
  f1_macro: 0.8535
  calibration_error: 0.0329
  neutral_share: 0.0481
  rows: 1600
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/courses-20-languages.jsonl
- data: Political comments in Hebrew, an unseen kind and language
  accuracy: 0.8552
  f1_macro: 0.7925
  calibration_error: 0.0286
  neutral_share: 0.0497
  truncated_share: 0.0091
  rows: 1651
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/comments-hebrew.jsonl
- data: Financial news, an unseen kind
  accuracy: 0.6207
  f1_macro: 0.4615
  calibration_error: 0.2095
  rows: 4846
  command: lightning-lm evaluate checkpoint=multilingual-sentiment data.test=held-out/financial-news.jsonl
license: Apache-2.0; its base is under MIT, and the data has its own terms
data_credit: 'Labelled texts: the tweets of XLM-T (Barbieri et al., LREC 2022, and the authors of each language''s
  set; each set''s terms and Twitter''s rules). Machine-translated reviews of M-ABSA (Wu et al., 2025; no terms
  stated). Tweets of AfriSenti (Muhammad et al., 2023; CC BY 4.0, and Twitter''s rules). Thai posts by Wisesight
  and PyThaiNLP (2019; CC0). Chinese reviews of SophonPlus''s ChineseNlpCorpus (no terms stated). Arabic reviews
  by ElSahar and El-Beltagy (2015; no terms stated). SmSA (Purwarianti and Crisdayanti, 2019; Apache-2.0). NusaX
  (Winata et al., 2023; CC BY-SA). SentiPers (Hosseini et al., 2018, who ask to be cited and state no licence).
  The English rows are a sample of roberta-sentiment''s, whose card credits them, and SST (Socher et al., EMNLP
  2013; no terms stated). Other rows were model-labelled, by the rules of zoo_scripts/multilingual_texts.py: requests
  of xSID (van der Goot et al., 2021; CC BY-SA 4.0), sentences of five treebanks of Universal Dependencies (CC BY-SA
  4.0; the texts keep their own terms), and letters whose greetings a model wrote.'
base:
  name: hf:FacebookAI/xlm-roberta-base
  license: mit
adapter:
  base: hf:FacebookAI/xlm-roberta-base@e73636d4f797dec63c3081bb6ed5c7b0bb3f2089
  arguments:
  - config
  - tokenizer
  rank: 8
  alpha: 16
command: python zoo_scripts/adapter_texts.py data english && python zoo_scripts/multilingual_texts.py data sources
  english rows && lightning-lm train recipe=text_classifier init_from=hf:FacebookAI/xlm-roberta-base model.lora.rank=8
  model.truncation=both model.lower_capitals=true model.attention_dropout=0 model.head_lr_scale=1 model.tune_thresholds=false
  optimizer.lr=5e-4 global_batch_size=32 schedule.warmup=0.04 trainer.max_epochs=1 trainer.val_check_interval=1000
  data.train=rows/train.jsonl data.val=rows/val.jsonl hardware=cpu hardware.threads=1 output_dir=first && python
  zoo_scripts/second_stage.py first/checkpoints/step-00002621.ckpt rows multilingual-sentiment
training_time: 5.7 hours for the first stage and 52 minutes for the second, on one shared core of an AMD EPYC (Zen
  3). From step 540, each batch ran in groups of like length, which gives the same gradients. As the command stands,
  a step takes 1.5 times as long.
notes:
- For English alone, roberta-sentiment is more accurate and better calibrated.
- It refuses no language. XLM-RoBERTa knows 100, and the scores above cover 23 of them.
- It reads 256 tokens. Of a longer text it reads the first 63 and the last 191, and says so.
- Its neutral class covers both plain facts and mixed feelings, and is its weakest.
- On financial news it is hardly better than always answering neutral, and is far too sure of itself.
- It misses irony, and is unsure of praise that is followed by a complaint.
- It reads a text that is mostly capitals in lower case.
- XLM-T's Hindi training and validation tweets were left out, since TF-IDF trained on the first scores near chance
  on the second.
- zoo_scripts/held_out.py makes the sets in held-out/, and zoo_scripts/sources.tsv credits them. It was trained
  on no course review, Hebrew or financial news, and its rows repeat no text of those sets. The course reviews in
  other languages are machine translations of the English ones.
