format_version: 1
family: xlnet
arguments:
  max_length: 512
  truncation: both
  layer_decay: 1.0
  activation_checkpointing: false
  lowercase: true
  vocab_size: 24000
  hidden_size: 192
  num_layers: 3
  num_heads: 3
  inner_size: null
  activation: gelu
  norm_eps: 1.0e-12
  max_distance: null
  dropout: 0
  attention_dropout: 0.0
  token_dropout: 0
task: text, pretrained
description: A small general English XLNet with no classes, for sentence vectors, few_shot and fine-tuning.
files:
  model.safetensors:
    sha256: c3cf1d9117741f4fc4608256cea2cbb2ebef50f6ccd7392767090e2601989381
    size: 12112960
  spiece.model:
    argument: tokenizer
    sha256: 467ddecd0573ce44391194167233bb53bf5607557cb36ed29c67532c05b9b0f4
    size: 659881
scores:
- data: STS-B dev
  spearman: 0.8381
  rows: 1500
  command: python examples/sentence_similarity.py xlnet-mini data/stsb/dev.tsv
license: Apache-2.0, as its teacher is; the data has its own terms
data_credit: Its targets were model-labelled by sentence-transformers/all-MiniLM-L6-v2 (Apache-2.0). It read texts,
  and no labels, from these. Wikipedia of 2015, by its contributors (CC BY-SA). GoEmotions' training comments, by
  Demszky et al. (ACL 2020; the copy is Apache-2.0). Amazon reviews by Blitzer et al. (ACL 2007), published for
  research with no terms stated. IMDB reviews by Maas et al. (ACL 2011), who ask to be cited and state no licence.
  Tweets of SemEval 2013 to 2016 (Rosenthal et al., 2017; CC BY 3.0, and Twitter's rules). CEBaB by Abraham et al.
  (NeurIPS 2022; CC BY 4.0). STS-B's training sentences, by Cer et al. (SemEval 2017), under the mixed terms of
  its LICENSE.txt.
command: python zoo_scripts/general_texts.py data general.jsonl && lightning-lm train recipe=distill teacher=hf:sentence-transformers/all-MiniLM-L6-v2
  hardware=cpu hardware.threads=1 hardware.precision=bf16 model.hidden_size=192 model.num_layers=3 model.num_heads=3
  model.dropout=0 model.token_dropout=0 optimizer=muon optimizer.lr=3e-3 data.batch_size=192 data.train=general.jsonl
  'data.split=[99,1]' trainer.max_epochs=2
training_time: 10 minutes for the teacher's vectors and 16 for training, on one core of an AMD EPYC (Zen 4)
notes:
- It learned from 179,000 short texts, so it is weaker on paragraphs and on specialist words. It reads lower-cased
  English only.
- Its vectors have 192 numbers, in a space of their own. On held-out texts their mean cosine with the teacher's,
  reduced by PCA, is 0.85.
- Like its teacher's, its vectors follow the topic far more than the sentiment or a negation.
- It read no text of Banking77, TREC, or the dev and test sets of STS-B and GoEmotions. It did read their like,
  in the training sets of the last two.
