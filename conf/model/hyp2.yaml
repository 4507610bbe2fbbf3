defaults:
  - deep_hashing
  - _self_

loss:
  _target_: lookalike.losses.HyP2Loss
learning_rate: 3.0e-3
