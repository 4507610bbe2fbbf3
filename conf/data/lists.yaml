defaults:
  - /lookalike.Lists@_here_
