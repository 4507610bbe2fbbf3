defaults:
  - /lookalike.PQ@_here_
