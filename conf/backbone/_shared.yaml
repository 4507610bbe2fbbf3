defaults:
  - /lookalike.create_backbone@_here_
