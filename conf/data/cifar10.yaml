defaults:
  - _shared
  - _self_

_target_: lookalike.data.readers.cifar10.Cifar10
train_in_gallery: false # the split with a gallery of 59,000
