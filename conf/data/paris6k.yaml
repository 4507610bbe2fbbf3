defaults:
  - /lookalike.Paris6k@_here_
