format_version: 1
family: word2vec
arguments:
  tokenizer: words
  lowercase: true
  window: 8
  subsample: 0.0001
  embedding_size: 100
  method: skipgram
  loss: negative_sampling
  negatives: 12
  keep_outputs: false
task: word vectors
description: Skip-gram vectors of 100 numbers for the 32,000 commonest words of Wikipedia, in lower case.
files:
  model.safetensors:
    sha256: 7bdb8db2b3168d0b6bf286b4d59bf0f8b8685ed7930ce9f806f7563e028a1184
    size: 6400104
  vocabulary.tsv:
    argument: vocabulary
    sha256: 63185c83ab3283759ee882f75698004ccf2c5d9384efd0f932c3ce7bdfb72063
    size: 380537
scores:
- data: WordSim-353
  spearman: 0.6909
  rows: 337
  skipped_rows: 16
  command: lightning-lm evaluate checkpoint=word2vec-wiki data.test=data/wordeval/wordsim353.tsv
- data: Google analogies
  accuracy: 0.4812
  rows: 11949
  skipped_rows: 7595
  command: lightning-lm evaluate checkpoint=word2vec-wiki data.test=data/wordeval/questions-words.txt
- data: SimLex-999
  spearman: 0.2861
  rows: 965
  skipped_rows: 34
  command: lightning-lm evaluate checkpoint=word2vec-wiki data.test=data/wordeval/simlex999.txt
license: CC BY-SA, as the text is
data_credit: 17 million tokens of the English Wikipedia of 2015, by its contributors. Scored on the tests of Finkelstein
  et al. (2001), Mikolov et al. (2013), Hill et al. (2015) and Huang et al. (2012).
command: lightning-lm train recipe=word2vec hardware=cpu hardware.threads=1 data.train=data/wiki/enwiki2015_17m.txt.gz
  data.max_words=32000 model.negatives=12 model.window=8 model.keep_outputs=false trainer.max_epochs=15
training_time: 5 minutes on one shared core of an AMD EPYC (Zen 5)
notes:
- The text is 6,098 articles, so rarer words lean on a few subjects, and nothing after 2015 is known.
- 'Near means related: opposites are neighbours too. The vectors carry the stereotypes of their text.'
- It holds no output vectors, so fine-tuning makes them from its word vectors.
