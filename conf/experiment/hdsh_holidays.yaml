# @package _global_
# HDSH on Holidays: the 991 images that are no queries train, as 500 classes. They are also the gallery.
defaults:
  - hdsh_paper
  - override /data: holidays
  - _self_

data:
  val_fraction: 0
