defaults:
  - /lookalike.RMac@_here_
