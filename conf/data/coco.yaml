defaults:
  - /lookalike.Coco@_here_
