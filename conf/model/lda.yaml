_target_: lightning_lm.TopicModel
num_topics: 100
alpha: 0.1          # for each topic
beta: 0.01
learn_alpha: false
sampler: auto       # gibbs or metropolis
mh_steps: 2
tokenizer: words    # or whitespace
lowercase: true
examples: 3         # typical documents whose opening words the model keeps for each topic
