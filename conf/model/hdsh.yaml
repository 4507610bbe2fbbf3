defaults:
  - /lookalike.HDSH@_here_
