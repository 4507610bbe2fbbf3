defaults:
  - /lookalike.Oxford105k@_here_
