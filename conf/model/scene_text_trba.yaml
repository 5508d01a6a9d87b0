defaults: [scene_text, _self_]

rectifier: tps
extractor: resnet
sequence: bilstm
head: attention
charset: 0123456789abcdefghijklmnopqrstuvwxyz
channels: 512
hidden_size: 256
width: 100
