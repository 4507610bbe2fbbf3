defaults:
  - /lookalike.QueryAdaptiveMatching@_here_
