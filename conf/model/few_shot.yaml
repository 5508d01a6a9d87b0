_target_: lightning_lm.FewShotClassifier
# These are the defaults. They stand here to replace the values of init_from.
features: [embedding, layers, form, tfidf]
c_values: [1, 10, 100]
class_weights: null
