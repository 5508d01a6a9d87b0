_target_: lightning_lm.TopicData
train: null           # a document on each line or row, or a bag of words
val: null
test: null
split: null           # such as [20,1], to hold documents out of train
vocabulary: null      # the word list of a bag of words; by default the one beside it
batch_size: 20000000  # tokens in a worker's block
min_count: null       # by default 5 for text, and 1 for a bag of words
max_words: null
drop_commonest: 0
min_length: 1         # characters
stop_words: null      # english, a list or a file
