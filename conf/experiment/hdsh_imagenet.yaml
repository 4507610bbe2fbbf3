# @package _global_
# HDSH at scale: ImageNet's 50,000 validation images search its 1,281,167 training images.
defaults:
  - hdsh_paper
  - override /data: imagenet
  - _self_

data:
  batch_size: 256
model:
  trainable_stages: 0 # these weights were trained on ImageNet already
trainer:
  max_epochs: 3
