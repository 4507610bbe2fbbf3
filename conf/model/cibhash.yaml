defaults:
  - /lookalike.CIBHash@_here_
