# @package _global_
# HDSH on Oxford5k with 100,000 distractors.
defaults:
  - hdsh_paper
  - override /data: oxford105k
  - _self_

data:
  val_fraction: 0
