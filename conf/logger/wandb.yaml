_target_: lightning.pytorch.loggers.WandbLogger
project: lightning-lm
