defaults:
  - /lookalike.Folder@_here_
