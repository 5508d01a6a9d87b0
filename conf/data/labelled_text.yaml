_target_: lightning_lm.TextClassificationData
train: null
val: null
test: null
split: [9, 1]  # without data.val, a tenth of the training rows validates
batch_size: 32
