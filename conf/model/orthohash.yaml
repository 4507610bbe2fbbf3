defaults:
  - _supervised
  - _self_

_target_: lookalike.models.centre_hashing.OrthoHash
num_bits: 64
weights: [0.5, 1.0] # of the last two levels, as for HDSH
margin: 0.2
learning_rate: 1.0e-2
