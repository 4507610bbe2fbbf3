defaults:
  - deep_hashing
  - _self_

loss:
  _target_: lookalike.losses.GreedyHashLoss
learning_rate: 1.0e-3
