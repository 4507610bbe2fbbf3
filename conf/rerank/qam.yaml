defaults:
  - /lookalike.evaluation.reranking.QueryAdaptiveMatching@_here_
