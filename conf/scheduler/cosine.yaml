defaults:
  - /lookalike.training.optim.cosine_schedule@_here_
