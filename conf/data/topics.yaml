_target_: lightning_lm.TopicData
train: null           # a document on each line or row, or a bag of words
val: null
test: null
split: null           # such as [20,1], to hold documents out of train
vocabulary: null      # the word list of a bag of words; by default the one beside it
batch_size: 20000000  # tokens in a worker's block
min_count: auto       # 5; less for a small text, and 1 for a bag of words
max_words: null
drop_commonest: 0
min_length: 1         # characters
stop_words: auto      # the lists that fit the text; or a language, a file, null, or a mix like [auto,said]
max_document_share: auto  # leave out words that are in most documents; or a share, or null
