format_version: 1
family: multisense
arguments:
  tokenizer: words
  lowercase: true
  window: 5
  subsample: 0
  embedding_size: 21
  senses: 3
  top_words: 5000
  sense_words: null
  assignment: window
task: word senses
files:
  model.safetensors:
    sha256: ab0afb84757b56918dca27cb9fa4470022b015271874bbb18b3251183f28f541
    size: 2344
  vocabulary.tsv:
    argument: vocabulary
    sha256: 407de51a2e320724c8bd0abbfa4b396896b6c5aa5b078beadaffcb2839fcd322
    size: 44
scores:
- data: /data/v1/texts.csv
  split: train
  loss: 1.6908460367809643
command: lightning-lm train recipe=multisense model.embedding_size=21 model.subsample=0 data.train=texts.csv trainer.max_steps=2
  hardware=cpu
training_time: 0 seconds
