_target_: lightning_lm.Word2Vec
subsample: auto  # 1.0e-4, and more for a small text; 0 keeps every word
# These are the defaults. They stand here to replace the values of init_from.
method: skipgram
loss: negative_sampling
negatives: 5
window: 5
keep_outputs: true
