format_version: 1
family: xlnet
task: text, pretrained
description: XLNet-Base, cased (12 layers of width 768, 117 million parameters). A start for fine-tuning.
hub: xlnet/xlnet-base-cased
license: Apache-2.0 for the original program; the Hub page states the terms of the weights
data_credit: Pretrained by Yang, Dai, Yang, Carbonell, Salakhutdinov and Le (2019).
notes:
- It has no classes. Use it as init_from with the recipe xlnet_imdb or xlnet_stsb.
- We have not tried this download, and have not reproduced the published scores.
- Its authors report 94.7% on SST-2 and a Pearson r of 0.895 on STS-B, on GLUE's dev sets.
