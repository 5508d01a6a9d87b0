# One GPU if there is one, else the CPU. The other files state only how they differ.
accelerator: auto  # auto, cpu, gpu or tpu
devices: 1         # per node: a count, a list of GPU numbers, or all
num_nodes: 1
precision: fp32    # fp32, fp16, fp16_master or bf16
loss_scale: {}     # LossScaler's arguments
threads: null      # torch's threads in each process
strategy:          # used with more than one process
  _target_: lightning_lm.plugins.LargeBatchDDPStrategy
