# @package _global_
# SPoC on Holidays. The paper also turns sideways images upright: see data.rotations.
defaults:
  - spoc_paper
  - override /data: holidays
  - _self_

data:
  fit_path: ??? # the paper takes 5,000 Flickr photos
