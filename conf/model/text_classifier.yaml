_target_: lightning_lm.TextClassifier
max_length: 256
truncation: head                 # what stays of a longer row: head, tail or both
layer_decay: 1.0                 # each layer's rate, as a share of that of the layer above
head_lr_scale: 1.0               # the new output layer's rate, as a multiple of optimizer.lr
activation_checkpointing: false
task: null                       # found from the labels
class_weights: null              # balanced, or a list
tune_thresholds: false
calibrate: true                  # fit a temperature on the validation rows
