defaults:
  - _descriptor
  - _self_

_target_: lookalike.models.rmac.RMac
stage: -1
levels: 3 # of the pyramid of squares
