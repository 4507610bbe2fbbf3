defaults:
  - /lookalike.data.augmentation.rand_augmentation@_here_
