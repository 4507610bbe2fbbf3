_target_: lookalike.evaluation.reranking.QueryAdaptiveMatching
regions: pyramid # or `channels`: each channel's active cells, clustered
shortlist: 100
