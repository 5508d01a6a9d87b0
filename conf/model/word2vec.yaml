_target_: lightning_lm.Word2Vec
embedding_size: 100
method: skipgram         # or cbow
loss: negative_sampling  # or hierarchical_softmax
negatives: 5
window: 5
subsample: 1.0e-4        # 0 keeps every word
tokenizer: words         # or whitespace
lowercase: true
keep_outputs: true       # false halves the model folder
