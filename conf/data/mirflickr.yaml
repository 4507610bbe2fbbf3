defaults:
  - /lookalike.MirFlickr@_here_
