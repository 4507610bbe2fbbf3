defaults:
  - /lookalike.LearntMultilayer@_here_
