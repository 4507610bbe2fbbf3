# @package _global_
# model=bof backbone=sift in one word, for a sweep over deep and SIFT methods together.
defaults:
  - bof@model
  - /lookalike.nn.backbones.sift.SiftBackbone.create@backbone # also under an experiment that chooses a network
  - override /backbone: sift
