defaults:
  - /lookalike.data.datasets.demo.Demo@_here_
  - _self_

# Validation on a few photos of seen classes alone would be perfect for every model.
val_fraction: 0.2
val_class_fraction: 0.25
