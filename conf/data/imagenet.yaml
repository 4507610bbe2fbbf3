defaults:
  - /lookalike.ImageNet@_here_
