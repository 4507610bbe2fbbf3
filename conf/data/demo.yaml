defaults:
  - /lookalike.data.datasets.demo.Demo@_here_
