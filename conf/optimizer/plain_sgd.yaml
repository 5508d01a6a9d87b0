name: sgd  # with no momentum, as word vectors take it
lr: 0.025
