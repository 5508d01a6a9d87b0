_target_: lightning_lm.XLNetClassifier
tokenizer: null                  # a spiece.model that is kept apart from the weights
max_length: 512
truncation: head                 # what stays of a longer row: head, tail or both
dropout: 0.1
attention_dropout: 0.1
layer_decay: 1.0                 # each layer's rate, as a share of that of the layer above
activation_checkpointing: false  # a third more time for a small share of the memory
task: null                       # found from the labels
class_weights: null              # balanced, or a list
tune_thresholds: false
calibrate: true                  # fit a temperature on the validation rows
