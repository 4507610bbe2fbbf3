# Hashes the features that HDSH reads. To hash another descriptor, give it a length: model=spoc model.num_bits=256
defaults:
  - spoc
  - _self_

pooling: levels
weights: [0.5, 1.0]
whiten: false
num_bits: 64
