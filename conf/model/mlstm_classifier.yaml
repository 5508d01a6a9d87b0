_target_: lightning_lm.MLSTMClassifier
hidden_size: 256
state: h              # h or c
pooling: [max, mean]  # any of last, mean, max and min
head_sizes: []        # hidden layers of the head
head_dropout: 0.1
lm_loss_weight: 0.0
task: null            # found from the labels
class_weights: null   # balanced, or a list
tune_thresholds: false
calibrate: true       # fit a temperature on the validation rows
