defaults:
  - /lookalike.OrthoHash@_here_
