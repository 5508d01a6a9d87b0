_target_: lightning_lm.TopicModel
num_topics: 100
alpha: 0.1          # for each topic
beta: 0.01
learn_alpha: false
sampler: auto       # gibbs or metropolis
mh_steps: 2
tokenizer: words    # or whitespace
lowercase: true
segmenter: null     # jieba for Chinese, janome for Japanese
strip_markup: true  # HTML, BBCode, links, e-mail addresses and @handles
phrases: auto       # count common pairs as one word, such as new_york; auto is true unless the texts are short
relevance: auto     # rank words by probability (1) or by how particular they are (0); 0.3, or 1 for short texts
examples: 0         # training documents a topic whose opening words go into the model, for anyone to read
