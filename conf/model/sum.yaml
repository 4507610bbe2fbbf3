defaults:
  - spoc
  - _self_

pooling: sum
