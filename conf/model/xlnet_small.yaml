# 3.6 million parameters with the whole vocabulary: 7.2 MB in half precision.
defaults: [xlnet, _self_]

vocab_size: 24000  # at most
lowercase: true
hidden_size: 128
num_layers: 2
num_heads: 2
truncation: both
attention_dropout: 0.0
token_dropout: 0.3
