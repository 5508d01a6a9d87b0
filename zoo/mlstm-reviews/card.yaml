format_version: 1
family: mlstm_lm
arguments:
  hidden_size: 384
  embedding_size: 64
  num_layers: 1
  dropout: 0.0
  weight_norm: true
  vocab_size: 256
  cleaning: none
  unit: null
  polarity: 1
task: language model
description: A byte-level language model of film reviews, with 384 units. Trained on next bytes only.
files:
  model.safetensors:
    sha256: 686c7df759f141c0f4a6bc78f2df7e93f3b75801ea4db7d27db2644224e8b569
    size: 1962080
scores:
- data: IMDB
  bits_per_byte: 1.6666
  bytes: 32350685
  command: lightning-lm evaluate checkpoint=mlstm-reviews data.test=data/imdb/test.jsonl.gz hardware.precision=bf16
    batch_size=128
license: Apache-2.0; the data has its own terms
data_credit: IMDB reviews by Maas et al. (ACL 2011), who ask to be cited and state no licence.
command: lightning-lm train recipe=mlstm_lm hardware=cpu hardware.threads=1 hardware.precision=bf16 optimizer=muon
  optimizer.lr=8e-3 optimizer.weight_decay=0.02 model.hidden_size=384 data.train=data/imdb/unsup.jsonl.gz,data/imdb/train.jsonl.gz
  data.exclude=data/imdb/test.jsonl.gz 'data.split=[500,1]' data.batch_size=128 trainer.max_steps=4000 trainer.val_check_interval=500
training_time: 22 minutes on one shared core of an AMD EPYC (Zen 5)
notes:
- Its samples are spelled well and make sense for a few words at most. They can be offensive.
- It has no sentiment unit; mlstm-sentiment has.
- It knows only English reviews, with their <br /> tags.
