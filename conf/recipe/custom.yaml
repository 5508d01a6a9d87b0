# @package _global_
# Any LightningModule and LightningDataModule. Their arguments are model.NAME and data.NAME.
defaults:
  - override /optimizer: null

name: custom
model:
  _target_: null  # file.Class
data:
  _target_: null  # null where the module has its own loaders
trainer:
  max_epochs: 10
