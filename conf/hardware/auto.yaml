# One GPU if there is one, else the CPU. The other files state only how they differ.
accelerator: auto  # auto, cpu, gpu, mps or tpu
devices: 1         # per node: a count, a list of GPU numbers, or all
num_nodes: 1
precision: auto    # bf16 to train on a GPU that has it, else fp32; or fp32, fp16, fp16_master, bf16 or bf16_true
loss_scale: {}     # LossScaler's arguments
threads: null      # torch's threads in each process
tf32: auto         # on a GPU: whether fp32 products round to TF32; auto does in training, null leaves it to torch
workers: 4         # on a GPU: the most loader processes for each, unless data.num_workers is set
strategy:          # used with more than one process
  _target_: lightning_lm.plugins.LargeBatchDDPStrategy
