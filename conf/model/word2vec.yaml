_target_: lightning_lm.Word2Vec
embedding_size: 100
method: skipgram         # or cbow
loss: negative_sampling  # or hierarchical_softmax
negatives: 5
window: 5
subsample: auto          # 1.0e-4, and more for a small text; 0 keeps every word
tokenizer: words         # or whitespace
lowercase: true
keep_outputs: true       # false halves the model folder
ngrams: null             # true or [3,6]: character n-grams, which give unseen words a vector
ngram_buckets: null      # rows for the n-grams; by default four for each word
old_word_rate: 0.02      # with init_from, the old words' share of the learning rate; 0 freezes them
