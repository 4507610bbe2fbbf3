defaults:
  - itq
  - _self_

hashing: lsh
