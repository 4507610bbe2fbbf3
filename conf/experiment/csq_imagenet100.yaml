# @package _global_
# The recipe of Yuan et al. (2020) for a ResNet-50, which they report at 0.873 mAP with 64 bits. Not run at full size.
# It departs from their code here: the head is one linear layer; the augmentation is ours; and the last epoch is kept.
defaults:
  - override /data: imagenet100
  - override /backbone: resnet50
  - override /model: csq
  - override /scheduler: none

backbone:
  name: resnet50.tv_in1k
  resize: crop
data:
  batch_size: 64
  sampling: plain
  val_fraction: 0
model:
  weights: [0, 1]
  trainable_stages: all
  quantisation_weight: 0.05
  learning_rate: 1.0e-3
  backbone_learning_rate: 1.0e-5
  weight_decay: 0
scheduler:
  _target_: torch.optim.lr_scheduler.StepLR
  step_size: 10
  gamma: 0.7
trainer:
  max_epochs: 90
