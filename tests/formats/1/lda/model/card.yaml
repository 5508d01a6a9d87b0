format_version: 1
family: lda
arguments:
  tokenizer: words
  lowercase: true
  num_topics: 3
  alpha: 0.1
  beta: 0.01
  learn_alpha: false
  sampler: auto
  mh_steps: 2
  examples: 3
task: topic model
files:
  model.safetensors:
    sha256: 528d5d0ca76b88be932370b4c8d593d2e08303e5b3948168c750575bc0ac1622
    size: 588
  vocabulary.tsv:
    argument: vocabulary
    sha256: 407de51a2e320724c8bd0abbfa4b396896b6c5aa5b078beadaffcb2839fcd322
    size: 44
  examples.json:
    argument: example_texts
    sha256: 65078ae172cc8a731a2caf9e25c12dd630abf3540f15e4ce6edd93e8a8a9a6f3
    size: 657
scores:
- data: /data/v1/texts.csv
  split: train
  log_likelihood_per_token: -2.9671925468338256
command: lightning-lm train recipe=lda model.num_topics=3 data.train=texts.csv trainer.max_steps=2 hardware=cpu
training_time: 0 seconds
