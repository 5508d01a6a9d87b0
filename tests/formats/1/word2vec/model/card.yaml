format_version: 1
family: word2vec
arguments:
  tokenizer: words
  lowercase: true
  window: 5
  subsample: 0
  embedding_size: 21
  method: skipgram
  loss: negative_sampling
  negatives: 5
  keep_outputs: true
task: word vectors
files:
  model.safetensors:
    sha256: d83ad7e8b1bc8b4ff92e03e7f9bc65f2ca22bf40bb64d1a8ee06d47d3dadce40
    size: 1184
  vocabulary.tsv:
    argument: vocabulary
    sha256: 407de51a2e320724c8bd0abbfa4b396896b6c5aa5b078beadaffcb2839fcd322
    size: 44
scores:
- data: /data/v1/texts.csv
  split: train
  loss: 3.674759601101731
command: lightning-lm train recipe=word2vec model.embedding_size=21 model.subsample=0 data.train=texts.csv trainer.max_steps=2
  hardware=cpu
training_time: 0 seconds
