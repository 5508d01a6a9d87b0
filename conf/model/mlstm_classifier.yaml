_target_: lightning_lm.MLSTMClassifier
pooling: [max, mean]  # any of last, mean, max and min
head_dropout: 0.1
calibrate: true  # fit a temperature on the validation rows
# These are the defaults. They stand here to replace the values of init_from.
lm_loss_weight: 0.0
class_weights: null
tune_thresholds: false
