defaults:
  - /lookalike.Cub200@_here_
