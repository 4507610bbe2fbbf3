defaults:
  - deep_hashing
  - _self_

loss:
  _target_: lookalike.losses.DPSHLoss
batch_norm: true # or all codes drift to one side
