defaults:
  - /lookalike.CSQ@_here_
