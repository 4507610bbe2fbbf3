defaults:
  - /lookalike.QueryExpansion@_here_
