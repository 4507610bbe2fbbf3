defaults:
  - /lookalike.FisherVector@_here_
