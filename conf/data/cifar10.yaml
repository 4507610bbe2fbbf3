defaults:
  - /lookalike.Cifar10@_here_
