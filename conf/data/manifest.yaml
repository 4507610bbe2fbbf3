defaults:
  - /lookalike.Manifest@_here_
