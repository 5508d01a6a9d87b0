format_version: 1
family: mlstm_classifier
arguments:
  hidden_size: 384
  embedding_size: 64
  num_layers: 1
  state: h
  pooling:
  - last
  - mean
  all_layers: false
  head_sizes: []
  head_dropout: 0.0
  heads: 1
  word_rows: 330017
  word_vectors: 48000
  long_bytes: 300
  lm_loss_weight: 0.3
  decoder: true
  skip_last_byte: false
  neutral: false
  dropout: 0.0
  weight_norm: true
  vocab_size: 256
  cleaning: none
  unit: 0
  polarity: 1
  labels:
  - negative
  - neutral
  - positive
  task: multiclass
  class_weights: null
  tune_thresholds: false
  thresholds: null
  calibrate: false
  calibration_temperature: 1.0
  unescape_html: true
task: text, multiclass
description: Negative, neutral or positive, for English text of many kinds and any length. It is the most accurate
  sentiment model that works offline. Its unit 0 follows the sentiment byte by byte, and steers generation.
languages:
- en
files:
  model.safetensors:
    sha256: dd58fdb5939a631ec35fa35ceae2e6ea9a17e5c6205000d0287517ea45dba38c
    size: 12700644
scores:
- data: SST
  accuracy: 0.9138
  calibration_error: 0.0472
  neutral_share: 0.0302
  rows: 1821
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-large data.test=data/sst/test.csv
- data: IMDB
  accuracy: 0.9333
  calibration_error: 0.0131
  neutral_share: 0.0
  rows: 25000
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-large data.test=data/imdb/test.jsonl.gz
- data: Amazon
  accuracy: 0.9313
  calibration_error: 0.0193
  neutral_share: 0.0035
  rows: 6000
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-large data.test=data/amazon/test.jsonl.gz
- data: Tweets
  accuracy: 0.6772
  calibration_error: 0.047
  rows: 12284
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-large data.test=data/tweets/test.jsonl.gz
- data: CEBaB
  accuracy: 0.833
  calibration_error: 0.0453
  rows: 1689
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-large data.test=data/cebab/test.jsonl.gz
- data: DynaSent round 1
  accuracy: 0.6903
  calibration_error: 0.0281
  rows: 3600
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-large data.test=data/dynasent/r1_test.jsonl.gz
- data: SST in capitals
  accuracy: 0.9138
  calibration_error: 0.0476
  neutral_share: 0.0302
  rows: 1821
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-large data.test=held-out/sst-capitals.jsonl
- data: Course reviews, an unseen kind
  accuracy: 0.9179
  calibration_error: 0.044
  neutral_share: 0.0611
  rows: 524
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-large data.test=held-out/courses-english.jsonl
- data: Editorials, an unseen kind
  accuracy: 0.6314
  calibration_error: 0.0234
  rows: 5190
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-large data.test=held-out/editorials.jsonl
- data: Financial news, an unseen kind
  accuracy: 0.5918
  calibration_error: 0.094
  rows: 4846
  command: lightning-lm evaluate checkpoint=mlstm-sentiment-large data.test=held-out/financial-news.jsonl
license: Apache-2.0; the data has its own terms
data_credit: 'Labelled texts: SST and its phrases, by Socher et al. (EMNLP 2013), with no terms stated. IMDB reviews
  by Maas et al. (ACL 2011), who ask to be cited and state no licence. Amazon reviews by Blitzer et al. (ACL 2007),
  published for research with no terms stated. Tweets of SemEval 2013 to 2016 (Rosenthal et al., 2017; CC BY 3.0,
  and Twitter''s rules). CEBaB by Abraham et al. (NeurIPS 2022; CC BY 4.0). DynaSent''s dev sets, by Potts et al.
  (ACL 2021; CC BY 4.0). 729,000 short texts were model-labelled by roberta-sentiment. They are rows, sentences
  and edits of those sets, and texts of these: GoEmotions (Demszky et al., ACL 2020; the copy is Apache-2.0), STS-B
  (Cer et al., SemEval 2017; mixed terms), TREC (Li and Roth, 2002; no terms stated), Banking77 (Casanueva et al.,
  2020; CC BY 4.0), CLINC150 (Larson et al., 2019; CC BY 3.0), WikiSplit (Botha et al., 2018, from Wikipedia; CC
  BY-SA 4.0), NewsMTSC (Hamborg and Donnay, 2021; MIT, and the sentences are their publishers''), EmoBank (Buechel
  and Hahn, 2017; CC BY-SA 4.0), the English Web Treebank (Silveira et al., 2014; CC BY-SA 4.0, and the texts keep
  their own terms), Senti4SD (Calefato et al., 2018; MIT, and the posts are CC BY-SA), complaints on Twitter (Preotiuc-Pietro
  et al., 2019; no terms stated, and Twitter''s rules), TweetSumm (Feigenblat et al., 2021; CDLA-Sharing 1.0), XED
  (Öhman et al., 2020; CC BY 4.0), M-ABSA (Wu et al., 2025; no terms stated), amitt001''s Android app reviews (no
  terms stated), Bing Liu''s pros and cons and opinion lexicon (CC BY 4.0), and from NLTK''s data, Andrew Ko''s
  bug reports, the Australian Broadcasting Corporation''s science news and wine notes (no terms stated). Short texts
  with emoji or ratings were model-labelled, by the rules of zoo_scripts/sentiment_rules.py. The word vectors started
  from those of roberta-sentiment and of sentence-transformers/all-MiniLM-L6-v2 (Apache-2.0).'
base:
  name: mlstm-sentiment-general
  license: Apache-2.0; the data has its own terms
command: python zoo_scripts/student_texts.py data sources rows && python zoo_scripts/student_labels.py roberta-sentiment
  rows labels && python zoo_scripts/train_student.py rows labels student
training_time: 4.9 hours for the teacher's labels, 88 minutes for the network over words, 70 for the mLSTM and 1
  for the bag of words, on one core of an AMD EPYC (Zen 3), after mlstm-sentiment-general
notes:
- Its answer adds the logits of a convolutional network over 48,000 words to those of the mLSTM. Beyond 300 bytes,
  a linear model of words and word pairs takes the mLSTM's place. The unit shows only the mLSTM's view.
- Its neutral class covers both plain facts and mixed feelings, and is its weakest. It seldom calls a long review
  neutral.
- It finds a side in much long factual text. Of 150 openings of Wikipedia articles, 600 characters long and without
  punctuation, it calls 84 neutral, and gives 7 a side with a confidence over 0.8.
- On financial news it is no better than always answering neutral. Use roberta-sentiment for news.
- It misses irony, some idioms and what takes knowledge of the world. It calls "the nurse was kind and the wait
  was short" negative at 0.59, and "I can't thank the staff enough." negative at 0.50.
- It reads A to Z as small letters, and generates in lower case.
- The unit was taught, not discovered. It steers more weakly than that of mlstm-sentiment-general, so hold it at
  2 or -2. Steered text leans to its side, makes little sense, and can be offensive.
- zoo_scripts/held_out.py makes the sets in held-out/, and zoo_scripts/sources.tsv credits them. It was trained
  on no set of course reviews, editorials or financial news.
- 'Its rows repeat no test text. A few test texts share half their word 5-grams with one of its rows: 8 of SST,
  9 of IMDB, 14 of Amazon, 11 tweets, 9 of CEBaB, 16 of DynaSent, 3 course reviews and 2 sentences of editorials.'
- The stage with factual passages was added after the model had been scored on test sets. Validation rows and those
  articles then decided that it stays.
