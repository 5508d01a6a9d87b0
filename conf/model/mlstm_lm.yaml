_target_: lightning_lm.MLSTMLanguageModel
# These are the defaults. They stand here for `train --help`, which shows this file.
hidden_size: 256  # the paper's is 4096
embedding_size: 64
num_layers: 1
dropout: 0.0
weight_norm: true
cleaning: none    # none, nvidia, openai or tweet
