_target_: lightning_lm.SceneTextData
train: null      # folders with a gt.txt, tables, LMDB folders or hf: sets
val: null
test: null
split: [9, 1]    # without data.val, a tenth of the training rows validates
batch_size: 32
ratios: null     # a weight for each source in train; by default their sizes
synthetic: null  # the share of synthetic words in a batch; by default 1 with no train, else 0
fonts: null      # font files or folders; by default the machine's
words: null      # a text or word list; by default the machine's dictionary
styles: null     # weights of word, sign, printed, line and blank; by default words alone
backgrounds: null  # photographs to draw on, which have no text or have it marked
augment: true
case_sensitive: false
