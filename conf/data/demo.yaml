defaults:
  - /lookalike.data.readers.demo.Demo@_here_
