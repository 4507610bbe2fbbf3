defaults:
  - /lookalike.reranking.QueryExpansion@_here_
