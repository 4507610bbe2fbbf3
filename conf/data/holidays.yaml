defaults:
  - /lookalike.Holidays@_here_
