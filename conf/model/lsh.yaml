defaults:
  - /lookalike.LSH@_here_
