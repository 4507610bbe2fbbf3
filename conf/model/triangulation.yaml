defaults:
  - /lookalike.TriangulationEmbedding@_here_
