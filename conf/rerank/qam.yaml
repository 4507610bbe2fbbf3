defaults:
  - /lookalike.reranking.QueryAdaptiveMatching@_here_
