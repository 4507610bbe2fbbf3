defaults:
  - /lookalike.training.optim.step_schedule@_here_
