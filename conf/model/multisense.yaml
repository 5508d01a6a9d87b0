_target_: lightning_lm.MultiSenseEmbedding
embedding_size: 100
senses: 3
top_words: 5000     # the commonest words, which get senses
sense_words: null   # more such words: a list or a file
assignment: window  # or pair, as in the original
window: 5
subsample: auto     # 1.0e-4, and more for a small text; 0 keeps every word
tokenizer: words    # or whitespace
lowercase: true
