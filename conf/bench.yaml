defaults:
  - train
  - _self_

suite: null        # a suite of ratios against peers
cases: null        # only the cases whose names start with this
quick: false       # tiny sizes: shows that a suite runs, and measures nothing

steps: 20          # with recipe=: how many steps are timed
batch_sizes: null  # a list to sweep
output: null       # a .png of the sweep
