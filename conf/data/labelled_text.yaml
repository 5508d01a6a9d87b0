_target_: lightning_lm.TextClassificationData
train: null
val: null
test: null
split: [9, 1]   # without data.val, a tenth of the training rows validates
stratify: true  # each class gives its share of them
batch_size: 32
