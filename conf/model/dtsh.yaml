defaults:
  - deep_hashing
  - _self_

loss:
  _target_: lookalike.losses.DTSHLoss
learning_rate: 2.0e-3
