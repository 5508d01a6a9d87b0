_target_: lightning_lm.SceneTextRecognizer
rectifier: none          # none or tps
extractor: compact       # compact, deep_compact, vgg, rcnn or resnet
sequence: residual_lstm  # none, bilstm, residual_lstm or mixer_lstm
head: ctc                # ctc or attention
# The characters themselves, a file of them, auto for those of the labels, or extend for init_from's and those.
charset: '0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ!"#$%&''()*+,-./:;<=>?@[\]^_`{|}~ '
channels: 192
hidden_size: 128
height: 32
width: 128
in_channels: 1           # 3 for colour
resize: stretch          # stretch, pad or easyocr
widen: auto              # the share of its aspect ratio that a long crop keeps; 0 squeezes it into width
max_length: 25           # of the attention head
control_points: 20       # of tps
decoding: greedy         # or search, for CTC
lexicon: null            # texts or word lists, whose words the search prefers
