# @package _global_
# The recipe of Ou et al. (2017): an ImageNet AlexNet, fine-tuned whole, scored by R x H.
defaults:
  - override /model: hdsh
  - override /backbone: alexnet

model:
  trainable_stages: all
  scoring: product
  class_weights: [0, 1] # the class head reads fc7 alone
  max_classes: 4
  # None of this project's additions. The paper's loss is unknown: cross-entropy through the hash units is our reading.
  blend: 1
  layer_decay: 1
  damping: false
  cosine_classifier: false
  similarity_loss: false
  weighted_bits: false
  hash_start: random
trainer:
  max_epochs: 30
