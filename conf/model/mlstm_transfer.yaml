_target_: lightning_lm.MLSTMTransfer
state: c       # c or h
pooling: last  # any of last, mean, max and min
c_values: [0.00390625, 0.0078125, 0.015625, 0.03125, 0.0625, 0.125, 0.25, 0.5, 1.0]
top_units: 1
task: null     # found from the labels
class_weights: null
tune_thresholds: false
calibrate: true  # fit a temperature on the validation rows
