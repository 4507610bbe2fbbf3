defaults:
  - /lookalike.Diffusion@_here_
