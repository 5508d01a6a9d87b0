_target_: lightning_lm.FewShotClassifier
features: [embedding, layers, form, tfidf]  # cross-validation gives each its share, which may be 0
c_values: [1, 10, 100]  # inverse strengths of the penalty; each kind gets its own
task: null              # found from the labels
class_weights: null     # balanced, or a list
tune_thresholds: auto  # so that rare classes are found
