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
  sharing: 0.2
task: word senses
files:
  model.safetensors:
    sha256: 4ac5383864e87ae534b71561be0ba45e058a391947d9aa4cc987bedb6ede0455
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
training_time: 4 seconds
