# @package _global_
# The recipe of Yuan et al. (2020) for a ResNet-50, which they report at 0.873 mAP with 64 bits. Not run at full size.
# It keeps the last epoch, where their code keeps the best on the test set.
defaults:
  - override /data: imagenet100
  - override /backbone: resnet50
  - override /model: csq
  - override /scheduler: none
  - override /augmentation: crop_flip

augmentation:
  squashed: true
backbone:
  name: resnet50.tv_in1k
  resize: zoom
data:
  batch_size: 64
  sampling: plain
  val_fraction: 0
model:
  weights: [0, 1]
  head:
    _target_: lookalike.nn.heads.published.csq_head
  trainable_stages: all
  blend: 1
  frozen_batch_norm: false
  layer_decay: 1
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
  gradient_clip_val: 0
