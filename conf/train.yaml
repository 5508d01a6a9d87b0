defaults:
  - _self_
  - model: null
  - data: null
  - optimizer: adam
  - logger: csv
  - recipe: mlstm_lm
  - hardware: auto
  - trainer: null    # these two groups are yours, from --config-dir
  - callbacks: null

name: run              # names the default output_dir
output_dir: null       # a folder or URL; by default a new folder in runs/
overwrite: false
init_from: null        # start from these weights
resume: null           # go on with this run
trust_code: false      # let a resumed run's config and checkpoints name your own classes
check_data: true       # read the data files once, so that a resumed run notices any edit
max_restarts: 3        # how often a job that loses a shard or a worker goes back to its last checkpoint
seed: 0
monitor: null          # the validation score behind the best model, early stopping and a sweep; by default the family's
monitor_mode: null     # min or max, where the score's name does not tell

min_steps: null          # a small file gets more epochs, up to 20, to reach this many steps
global_batch_size: null  # gradients accumulate until they cover this many rows
lr_scaling:
  rule: null             # linear or sqrt
  base_batch_size: null  # the global batch that optimizer.lr suits
  max_lr: null
schedule:
  name: constant         # constant, linear or cosine; or schedule._target_= a torch scheduler
  warmup: 0              # steps, or a share of them
compile: false           # torch.compile the training step
ema:
  decay: null            # such as 0.999: a moving average of the weights is what is validated and saved
early_stopping:
  patience: null         # validations without a better score
  min_delta: 0.0
checkpointing:
  every_steps: 100
  every_minutes: 5
  keep: 2
  save_optimizer: true

card:                    # for the model's card
  description: null
  license: null
  data_credit: null

trainer:                 # any argument of Lightning's Trainer
  num_sanity_val_steps: 0
  log_every_n_steps: 10
callbacks: {}            # name: {_target_: ...}

hydra:
  callbacks:
    open_keys:
      _target_: lightning_lm.cli.open_keys.OpenKeys
