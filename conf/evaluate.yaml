defaults:
  - _self_
  - hardware: auto

checkpoint: null   # a path or URL, a zoo name, or hf:OWNER/NAME
model_class: null  # your subclass, as package.module.Class
model: {}          # constructor arguments that replace the card's
data:
  test: null
batch_size: 64
output: null       # a .png for the picture of the results
overwrite: true    # a picture is easily drawn again
trainer: {}
