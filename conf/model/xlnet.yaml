_target_: lightning_lm.XLNetClassifier
calibrate: true  # fit a temperature on the validation rows
# These are the defaults. They stand here to replace the values of init_from.
max_length: 512
truncation: head
dropout: 0.1
attention_dropout: 0.1
layer_decay: 1.0
activation_checkpointing: false
class_weights: null
tune_thresholds: false
