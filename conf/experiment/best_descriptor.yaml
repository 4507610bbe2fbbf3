# @package _global_
# The best label-free recipe found on Holidays' groups 1000 to 1149. Give data.fit_path.
defaults:
  - override /model: gem
  - override /backbone: dinov2_small

backbone:
  image_size: 336
model:
  pooling_options:
    p: 5.0
  stage: [-7, -1]
  last_level_weight: 0.35
  scales: [1, 0.667]
  dim: 512
  shrinkage: 1.0
