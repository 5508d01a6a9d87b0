defaults:
  - _self_
  - hardware: auto

checkpoint: null   # a path or URL, a zoo name, or hf:OWNER/NAME
model_class: null  # your class, as package.module.Class
trust_code: false  # let the checkpoint name your classes
model: {}          # constructor arguments that replace the card's
text: null
input: null        # for models that explain a file
output: null       # .html or .png
overwrite: false
