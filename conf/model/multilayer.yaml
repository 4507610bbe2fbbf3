# Several stages, each sum-pooled and at unit length, weighted and joined. Needs no labels.
defaults:
  - sum
  - _self_

stage: [-3, -2, -1]
