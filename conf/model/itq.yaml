# To hash another descriptor, give it a length: model=spoc model.num_bits=256
defaults:
  - /lookalike.ITQ@_here_
