defaults:
  - /lookalike.evaluation.reranking.QueryExpansion@_here_
