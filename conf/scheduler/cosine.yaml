defaults:
  - /lookalike.methods.optimisation.cosine_schedule@_here_
