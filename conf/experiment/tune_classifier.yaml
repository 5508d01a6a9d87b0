# @package _global_
# Optuna searches for the settings that fine-tune best on data.train. It needs the sweeps extra.
defaults:
  - override /recipe: mlstm_finetune
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 12
    n_jobs: 1
    sampler:
      seed: 0
      n_startup_trials: 5  # random ones, before the scores steer the search
    params:
      optimizer.lr: tag(log, interval(1e-4, 1e-2))
      model.head_dropout: interval(0.0, 0.5)
      data.batch_size: choice(16, 32)

init_from: mlstm-reviews
monitor: loss  # on a small validation set, it is steadier than the accuracy
early_stopping:
  patience: 2
trainer:
  max_epochs: 6
