# @package _global_
# HDSH across categories: 200 classes of Caltech-256 train, and the other 56 are searched.
defaults:
  - hdsh_paper
  - override /data: caltech256
  - _self_

data:
  val_class_fraction: 0.1
