defaults:
  - /lookalike.Caltech101@_here_
