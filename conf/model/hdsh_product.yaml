# For a sweep over several models, of which only HDSH has a rule.
defaults:
  - hdsh
  - _self_

scoring: product
