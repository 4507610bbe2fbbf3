# @package _global_
# The recipe of Ou et al. (2017): an ImageNet AlexNet, fine-tuned whole, scored by R x H.
defaults:
  - override /model: hdsh
  - override /backbone: alexnet

model:
  trainable_stages: all
  scoring: product
trainer:
  max_epochs: 30
