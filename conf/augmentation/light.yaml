defaults:
  - /lookalike.data.augmentation.light_augmentation@_here_
