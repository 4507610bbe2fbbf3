defaults:
  - _supervised
  - _self_

_target_: lookalike.models.centre_hashing.CSQ
num_bits: 64
weights: [0.5, 1.0] # of the last two levels, as for HDSH
quantisation_weight: 1.0e-4
learning_rate: 1.0e-2
