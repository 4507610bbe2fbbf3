# @package _global_
# model=bof backbone=sift in one word, for a sweep over deep and SIFT methods together.
defaults:
  - bof@model
  - override /backbone: sift
