_target_: lightning_lm.TfidfClassifier
# These are the defaults. They stand here to replace the values of init_from.
c_values: [3, 30]
class_weights: null
