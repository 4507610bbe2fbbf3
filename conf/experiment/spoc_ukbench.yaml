# @package _global_
# SPoC on UKBench.
defaults:
  - spoc_paper
  - override /data: ukbench
  - _self_

data:
  fit_path: ??? # the paper takes 5,000 Flickr photos
