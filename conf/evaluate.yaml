defaults:
  - _self_
  - hardware: auto

checkpoint: null   # a path or URL, a zoo name, or hf:OWNER/NAME
model_class: null  # your class, as package.module.Class
trust_code: false  # let the checkpoint name your classes
model: {}          # constructor arguments that replace the card's
data:
  test: null
batch_size: null   # by default 64, or the run's for a module of your own
detect: false      # score a recognizer on whole pictures
detector: null     # with this detector; by default text-detector-base
output: null       # .html for a text classifier's report, or .png for the picture of the results
overwrite: false
trainer: {}

output_dir: null    # with --multirun: the folder for the table; by default a new one in runs/
monitor: null       # with --multirun: the score that ranks the jobs; by default the family's
monitor_mode: null  # min or max, where the score's name does not tell
