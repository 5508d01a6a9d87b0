# An Apple GPU. This has never run on one.
defaults: [gpu, _self_]

accelerator: mps
