_target_: lightning_lm.MultiSenseEmbedding
subsample: auto  # 1.0e-4, and more for a small text; 0 keeps every word
# These are the defaults. They stand here to replace the values of init_from.
assignment: window
window: 5
