_target_: lightning_lm.SceneTextRecognizer
widen: auto  # the share of its aspect ratio that a long crop keeps; 0 squeezes it into width
