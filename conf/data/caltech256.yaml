defaults:
  - /lookalike.Caltech256@_here_
