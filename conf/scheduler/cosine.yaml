defaults:
  - /lookalike.models.optimisation.cosine_schedule@_here_
