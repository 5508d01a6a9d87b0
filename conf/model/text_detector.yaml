_target_: lightning_lm.TextDetector
channels: 32  # of the first stage; the others have 2, 3 and 4 times as many
