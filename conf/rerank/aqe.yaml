_target_: lookalike.evaluation.reranking.QueryExpansion
num_hits: 5 # a query that is in the gallery is one of them
