defaults:
  - /lookalike.InShop@_here_
