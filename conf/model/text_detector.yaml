_target_: lightning_lm.TextDetector
