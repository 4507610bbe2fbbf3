defaults:
  - spoc
  - _self_

pooling: crow
