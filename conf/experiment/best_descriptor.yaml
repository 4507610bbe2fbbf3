# @package _global_
# The best label-free recipe found on Holidays' groups 1000 to 1149. Give data.fit_path.
defaults:
  - override /model: gem
  - override /backbone: dinov2_small

model:
  pooling_options:
    p: 5.0
  stage: [-7, -1]
  last_level_weight: 0.35
  turned_weight: 0.33
  shrinkage: 1.0
