# @package _global_
defaults:
  - override /recipe: custom
  - override /model: gpt
  - override /data: bytes
  - override /trainer: short
  - override /callbacks: best

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.optimizer.lr: 1.0e-3,1.0e-2
