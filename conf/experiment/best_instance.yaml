# @package _global_
# The best label-free recipe for finding the very same object, chosen on Holidays' groups 1000 to 1149. Give data.fit_path.
defaults:
  - best_descriptor
  - override /rerank: geometric_qe
  - _self_

backbone:
  resize: keep
  image_size: 336
