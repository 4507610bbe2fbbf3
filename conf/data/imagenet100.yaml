defaults:
  - /lookalike.ImageNet100@_here_
