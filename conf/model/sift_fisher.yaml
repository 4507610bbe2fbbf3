# @package _global_
# model=fisher backbone=sift in one word, for a sweep over deep and SIFT methods together.
defaults:
  - fisher@model
  - override /backbone: sift
