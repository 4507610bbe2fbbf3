defaults:
  - _local
  - _self_

encoding: triangulation
num_centres: 16
local_dim: 64
