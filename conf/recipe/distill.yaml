# @package _global_
# A student (model=) learns a teacher's soft labels, or an encoder's embeddings. data.train needs no labels.
defaults:
  - override /model: xlnet_small
  - override /data: labelled_text

name: distill
teacher: null            # any classifier or encoder of texts
distillation:
  _target_: lightning_lm.Distillation
data:
  _target_: lightning_lm.TeacherData
  teacher: ${teacher}
  learn: null            # labels or embeddings; by default labels, if the teacher has any
  label_weight: 0.5      # how much of a labelled row's target is its own label
  teacher_accelerator: ${hardware.accelerator}
  teacher_precision: ${hardware.precision}
optimizer:
  lr: 1.0e-3
  weight_decay: 0.01
schedule:
  name: linear
  warmup: 0.05
checkpointing:
  every_steps: 500
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
