defaults:
  - _local
  - _self_

encoding: fisher
num_centres: 64
local_dim: 64
