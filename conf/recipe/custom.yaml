# @package _global_
# Any LightningModule and LightningDataModule: model._target_=file.Class and data._target_=file.Class, or
# groups of your own. Their arguments are model.NAME and data.NAME.
defaults:
  - override /optimizer: null

name: custom
model: {}
data: {}            # empty where the module has its own loaders
default_epochs: 10  # where the trainer has neither max_epochs nor max_steps
