# @package _global_
# The recipe of Babenko and Lempitsky (2015): VGG-19's last convolution as a 37 x 37 map, whitened to 256.
# Give data.fit_path: the paper fits the whitening on other photos than it scores.
defaults:
  - override /model: spoc
  - override /backbone: vgg19

backbone:
  image_size: 592
  before_relu: true
data:
  batch_size: 8
