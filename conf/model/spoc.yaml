defaults:
  - /lookalike.SPoC@_here_
