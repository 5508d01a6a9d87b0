name: muon
lr: 1.0e-3
momentum: 0.95
