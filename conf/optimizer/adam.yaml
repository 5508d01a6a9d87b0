name: adam  # FusedAdam
lr: 1.0e-3
