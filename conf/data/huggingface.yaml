defaults:
  - /lookalike.HuggingFace@_here_
