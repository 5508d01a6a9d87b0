_target_: lightning_lm.TextClassifier
max_length: 256
calibrate: true  # fit a temperature on the validation rows
# These are the defaults. They stand here to replace the values of init_from.
truncation: head
layer_decay: 1.0
head_lr_scale: 1.0
activation_checkpointing: false
class_weights: null
tune_thresholds: false
