_target_: lightning_lm.MLSTMTransfer
calibrate: true  # fit a temperature on the validation rows
# These are the defaults. They stand here to replace the values of init_from.
state: c
pooling: last
class_weights: null
tune_thresholds: false
