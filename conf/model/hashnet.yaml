defaults:
  - deep_hashing
  - _self_

loss:
  _target_: lookalike.losses.HashNetLoss
