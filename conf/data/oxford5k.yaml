defaults:
  - /lookalike.Oxford5k@_here_
