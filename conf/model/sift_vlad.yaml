# @package _global_
# model=vlad backbone=sift in one word, for a sweep over deep and SIFT methods together.
defaults:
  - vlad@model
  - override /backbone: sift
