# @package _global_
# model=triangulation backbone=sift in one word, for a sweep over deep and SIFT methods together.
defaults:
  - triangulation@model
  - override /backbone: sift
