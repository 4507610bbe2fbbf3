defaults:
  - _local
  - _self_

encoding: vlad
num_centres: 64
