# @package _global_
# SPoC on Oxford5k.
defaults:
  - spoc_paper
  - override /data: oxford5k
  - _self_

data:
  fit_path: ??? # the paper takes Paris6k
