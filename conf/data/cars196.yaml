defaults:
  - /lookalike.Cars196@_here_
