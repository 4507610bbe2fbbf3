defaults:
  - _descriptor
  - _self_

_target_: lookalike.models.local_encoding.LocalEncoding
stage: -1 # whose cells are the local features
local_dim: 128 # PCA shortens each local feature to this first
shrinkage: 1.0 # these vectors are far longer than the fitting images are many
