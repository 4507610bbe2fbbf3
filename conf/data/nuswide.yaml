defaults:
  - /lookalike.NusWide@_here_
