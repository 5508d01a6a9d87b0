defaults:
  - train
  - _self_

suite: null          # a suite of ratios against peers
cases: null          # only the cases whose names start with this
quick: false         # tiny sizes: shows that a benchmark runs, and measures nothing

checkpoint: null     # a trained model or an export, whose predictions are timed
input: null          # the rows to time it on
model_class: null    # these four are as in predict
int8: false
detect: false
detector: null

repeats: 5           # the result is their median
steps: null          # of each repeat; by default as many as take 0.3 seconds
batch_sizes: null    # a list to try, or auto for a search up to the device's memory
max_memory_mb: null  # or up to this
profile: false       # adds the costliest operators, and writes a trace file to output_dir

output: null         # a .json of the results, or a .png of them
baseline: null       # an earlier .json; a slowdown gives the exit status 1
tolerance: 0.15      # how much longer the work may take than the baseline's
