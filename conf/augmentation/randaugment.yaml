defaults:
  - /lookalike.images.augment.rand_augmentation@_here_
