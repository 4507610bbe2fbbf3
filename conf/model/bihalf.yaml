defaults:
  - /lookalike.BiHalf@_here_
