# @package _global_
# The recipe of Kim et al. (2020) for a ResNet-50 on CUB, which they report at a Recall@1 of 0.699. Not run at full size.
# It keeps the last epoch, where their code keeps the best on the test set.
defaults:
  - override /data: cub200
  - override /backbone: resnet50
  - override /model: proxy_anchor
  - override /scheduler: none
  - override /augmentation: crop_flip

backbone:
  name: resnet50.tv_in1k
  resize: crop
data:
  batch_size: 120
  sampling: plain
  val_fraction: 0
model:
  dim: 512
  pooling: mean_max
  head:
    _target_: lookalike.nn.heads.published.proxy_anchor_head
  damping: false
  trainable_stages: all
  warmup_epochs: 5
  blend: 1
  layer_decay: 1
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
