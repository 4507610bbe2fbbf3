defaults:
  - /lookalike.GeometricVerification@_here_
