defaults:
  - /lookalike.VLAD@_here_
