# @package _global_
# The recipe of Kim et al. (2020) for a ResNet-50 on CUB, which they report at a Recall@1 of 0.699. Not run at full size.
# It departs from their code here: the head starts from PCA, and not after five epochs of its own; batch norm learns;
# the map is averaged, where they add its maximum; the augmentation is ours; and the last epoch is kept.
defaults:
  - override /data: cub200
  - override /backbone: resnet50
  - override /model: proxy_anchor
  - override /scheduler: none

backbone:
  name: resnet50.tv_in1k
  resize: crop
data:
  batch_size: 120
  sampling: plain
  val_fraction: 0
model:
  dim: 512
  weights: [0, 1]
  damping: false
  trainable_stages: all
  choose_epochs: false
  learning_rate: 1.0e-4
  backbone_learning_rate: 1.0e-4
  loss_learning_rate: 1.0e-2
scheduler:
  _target_: torch.optim.lr_scheduler.StepLR
  step_size: 5
  gamma: 0.5
trainer:
  max_epochs: 60
  gradient_clip_val: 10
  gradient_clip_algorithm: value
