# @package _global_
# HDSH across ImageNet's categories. The heads never see the 100 searched classes; the pretrained backbone has.
defaults:
  - hdsh_paper
  - override /data: imagenet
  - _self_

data:
  unseen_classes: 100
  batch_size: 256
model:
  trainable_stages: 0 # these weights were trained on ImageNet already
trainer:
  max_epochs: 3
