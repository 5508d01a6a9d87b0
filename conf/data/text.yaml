_target_: lightning_lm.LanguageModelData
train: null         # with no data at all, Python's own reference text
val: null
test: null
split: [100, 1, 1]  # train, val, test; a stage with its own file takes no share
batch_size: 64      # lanes per device
seq_length: 64      # -k makes an epoch k steps
reset: shard        # document, shard or never
