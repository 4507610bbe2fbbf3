defaults:
  - /lookalike.images.augment.crop_and_flip@_here_
