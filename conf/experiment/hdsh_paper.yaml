# @package _global_
# The recipe of Ou et al. (2017): an ImageNet AlexNet, fine-tuned whole, scored by R x H.
defaults:
  - override /model: hdsh
  - override /backbone: alexnet

model:
  trainable_stages: all
  scoring: product
  backbone_learning_rate: 3.0e-5
trainer:
  max_epochs: 30
