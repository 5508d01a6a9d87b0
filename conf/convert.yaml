input: null   # another program's checkpoint
output: null  # the model folder to write
overwrite: false
