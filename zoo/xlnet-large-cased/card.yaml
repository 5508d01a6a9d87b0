format_version: 1
family: xlnet
task: text, pretrained
description: XLNet-Large, cased (24 layers of width 1024, 361 million parameters). A start for fine-tuning.
hub: xlnet/xlnet-large-cased
license: Apache-2.0 for the original program; the Hub page states the terms of the weights
data_credit: Pretrained by Yang, Dai, Yang, Carbonell, Salakhutdinov and Le (2019).
notes:
- It has no classes. Use it as init_from with the recipe xlnet_imdb or xlnet_stsb.
- We have not tried this download, and have not reproduced the published scores.
- Its authors report 96.2% on IMDB, and a Pearson r of 0.918 on the dev set of STS-B.
