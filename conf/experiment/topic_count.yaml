# @package _global_
# How many topics does data.train have? Each count gets a coherence, and a perplexity on the same held-out tenth.
defaults:
  - override /recipe: lda

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.num_topics: 10,20,50,100

monitor: perplexity
model:
  learn_alpha: true
data:
  split: [9, 1]
