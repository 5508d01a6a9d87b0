_target_: gpt.Bytes
path: null
context: 64
batch_size: 32
