defaults:
  - /lookalike.images.augment.LightAugmentation@_here_
