defaults:
  - aqe
  - _self_

alpha: 3.0
