defaults:
  - _self_
  - hardware: auto

checkpoint: null   # a path or URL, a zoo name, or hf:OWNER/NAME
model_class: null  # your class, as package.module.Class
trust_code: false  # let the checkpoint name your classes
model: {}          # constructor arguments that replace the card's
prompt: ""
length: 300        # bytes to add
temperature: 1.0   # 0 always takes the likeliest byte
top_k: null
seed: null
value: null        # hold the sentiment unit here: 1 is positive, -1 negative
unit: null         # or hold this unit
batch_size: null   # no effect: one text is generated
