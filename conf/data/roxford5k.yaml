defaults:
  - /lookalike.RevisitedOxford@_here_
