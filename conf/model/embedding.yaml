# The backbone's own output, as it is. With CLIP or SigLIP, text can be compared with it.
defaults:
  - spoc
  - _self_

pooling: levels
weights: [0, 1]
whiten: false
