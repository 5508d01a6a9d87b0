defaults:
  - _self_
  - hardware: auto

checkpoint: null   # a path or URL, a zoo name, or hf:OWNER/NAME
model_class: null  # your class, as package.module.Class
trust_code: false  # let the checkpoint name your classes
model: {}          # constructor arguments that replace the card's
text: null         # one text
pair: null         # its second text, for a model of pairs
input: null        # or a file, folder, glob or URL; with neither, standard input
data: {}           # text_column and the other reading options
output: null       # .csv .tsv .json .jsonl .parquet .xlsx; by default JSON lines on stdout
format: null       # of the output, where its name does not tell
probability_columns: false  # a column for each class or topic, in place of `probabilities`
overwrite: false
batch_size: null
