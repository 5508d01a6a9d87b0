_target_: lightning_lm.TfidfClassifier
c_values: [3, 30]    # inverse strengths of the penalty; cross-validation picks one
task: null           # found from the labels
class_weights: null  # balanced, or a list
tune_thresholds: auto  # so that rare classes are found
