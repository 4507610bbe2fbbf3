defaults:
  - spoc
  - _self_

pooling: max
