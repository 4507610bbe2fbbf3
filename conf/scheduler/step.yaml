defaults:
  - /lookalike.models.optimisation.step_schedule@_here_
