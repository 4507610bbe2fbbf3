defaults:
  - /lookalike.UKBench@_here_
