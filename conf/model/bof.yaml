defaults:
  - _local
  - _self_

encoding: bof
num_centres: 2048
