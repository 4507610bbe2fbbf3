# @package _global_
# HDSH on Oxford5k: the landmarks' good and ok images train, queries aside. They are also in the gallery.
defaults:
  - hdsh_paper
  - override /data: oxford5k
  - _self_

data:
  val_fraction: 0
