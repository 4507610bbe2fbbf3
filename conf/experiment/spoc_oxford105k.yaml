# @package _global_
# SPoC on Oxford105k.
defaults:
  - spoc_paper
  - override /data: oxford105k
  - _self_

data:
  fit_path: ??? # the paper takes Paris6k
