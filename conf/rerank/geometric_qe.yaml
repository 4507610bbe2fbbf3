defaults:
  - geometric
  - _self_

expansion: 1.0
