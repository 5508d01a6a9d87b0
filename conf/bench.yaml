defaults:
  - train
  - _self_

suite: null        # a suite of ratios against peers
cases: null        # only the cases whose names start with this
quick: false       # tiny sizes: shows that a suite runs, and measures nothing

steps: 20          # with recipe=: how many steps are timed

checkpoint: null   # a trained model or an export, whose predictions are timed
input: null        # the rows to time it on
model_class: null  # these four are as in predict
int8: false
detect: false
detector: null

batch_sizes: null  # with recipe= or checkpoint=: a list to sweep
output: null       # a .png of the sweep
