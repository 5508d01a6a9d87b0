format_version: 1
family: lda
arguments:
  tokenizer: words
  lowercase: true
  num_topics: 100
  alpha: 0.1
  beta: 0.01
  learn_alpha: true
  sampler: auto
  mh_steps: 2
  examples: 0
  example_texts: null
task: topic model
description: 100 topics of Wikipedia, with a learned prior for each.
files:
  model.safetensors:
    sha256: 4b9a02a961bc5e8dd0069119e84cd1f29283b3fd661587d26dd0513caac351dd
    size: 1767292
  vocabulary.tsv:
    argument: vocabulary
    sha256: 162598a9341149dece34328dde6b724ab1b8dec098797a94ee1bd0e9ee169cb6
    size: 378228
scores:
- data: Wikipedia, its training text
  npmi: 0.289
  log_likelihood_per_token: -8.8067
  command: lightning-lm evaluate checkpoint=lda-wiki data.test=data/wiki/enwiki2015_17m.txt.gz
license: CC BY-SA, as the text is
data_credit: 17 million tokens of the English Wikipedia of 2015, by its contributors.
command: lightning-lm train recipe=lda hardware=cpu hardware.threads=1 data.train=data/wiki/enwiki2015_17m.txt.gz
  data.stop_words=english data.min_length=3 data.min_count=20 model.learn_alpha=true model.examples=0 trainer.max_epochs=300
training_time: 4 minutes on one shared core of an AMD EPYC (Zen 5)
notes:
- The topics are an encyclopedia's. Conversation, reviews and very short texts fit them loosely.
- It ignores stop words, words of under three letters, and words seen fewer than 20 times.
- 'It keeps no typical documents: give explain an input.'
