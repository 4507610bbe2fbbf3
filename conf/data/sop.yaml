defaults:
  - /lookalike.OnlineProducts@_here_
