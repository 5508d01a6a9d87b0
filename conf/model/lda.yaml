_target_: lightning_lm.TopicModel
strip_markup: true  # HTML, BBCode, links, e-mail addresses and @handles
phrases: auto       # count common pairs as one word, such as new_york; auto is true unless the texts are short
relevance: auto     # rank words by probability (1) or by how particular they are (0); 0.3, or 1 for short texts
# These are the defaults. They stand here to replace the values of init_from.
learn_alpha: false
sampler: auto
mh_steps: 2
