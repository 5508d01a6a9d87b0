_target_: lightning.pytorch.trainer.Trainer
default_root_dir: ${hydra:runtime.output_dir}
max_steps: 200
val_check_interval: 100
check_val_every_n_epoch: null
gradient_clip_val: 1.0
