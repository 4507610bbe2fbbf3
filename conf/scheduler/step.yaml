defaults:
  - /lookalike.methods.optimisation.step_schedule@_here_
