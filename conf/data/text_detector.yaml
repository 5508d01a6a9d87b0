_target_: lightning_lm.TextDetectorData
train: null      # tables of image and words, PaddleOCR's lists, or folders with ICDAR's files
val: null
test: null
split: [9, 1]    # without data.val, a tenth of the training pictures validates
batch_size: 12
crop_size: 256
synthetic: null  # the share of synthetic crops in a batch; by default 1 with no train, else 0
fonts: null      # font files or folders; by default the machine's
words: null      # a text or word list; by default the machine's dictionary
