defaults:
  - metric_learning
  - _self_

loss:
  _target_: pytorch_metric_learning.losses.MultiSimilarityLoss
miner:
  _target_: lookalike.losses.MultiSimilarityMiner
