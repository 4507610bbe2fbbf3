defaults:
  - /lookalike.RevisitedParis@_here_
