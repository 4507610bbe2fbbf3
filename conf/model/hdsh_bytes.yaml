# For a sweep over several models, of which the others have a Hamming code or floats.
defaults:
  - hdsh
  - _self_

bytes: 16
