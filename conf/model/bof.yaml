defaults:
  - /lookalike.BagOfFeatures@_here_
