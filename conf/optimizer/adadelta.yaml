name: adadelta
lr: 1.0
rho: 0.95
eps: 1.0e-8
