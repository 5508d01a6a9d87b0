_target_: lightning_lm.WordVectorData
train: null          # a document on each line or row
val: null            # word pairs or analogies
test: null
batch_size: 1000000  # tokens in a worker's block
min_count: 5
max_words: null
drop_commonest: 0
min_length: 1        # characters
stop_words: null     # english, a list or a file
