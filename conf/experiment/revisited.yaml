# @package _global_
# The usual protocol of the revisited sets (Radenović et al., 2018): cropped queries, a longer side of 1,024 pixels with the
# aspect kept, and three scales. Give data.path and data.fit_path; for Paris, also data=rparis6k.
defaults:
  - override /data: roxford5k
  - override /model: gem
  - _self_

backbone:
  resize: keep
  image_size: 1024
  scales: [1, 0.707, 0.5]
data:
  fit_path: ???
