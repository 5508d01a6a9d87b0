_target_: gpt.GPT
net:
  _target_: gpt.Transformer
  width: 64
  heads: 4
  layers: 2
  context: ${data.context}
optimizer:
  _target_: torch.optim.AdamW
  _partial_: true
  lr: 3.0e-3
