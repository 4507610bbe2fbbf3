defaults:
  - spoc
  - _self_

pooling: gem
pooling_options:
  p: 3.0
