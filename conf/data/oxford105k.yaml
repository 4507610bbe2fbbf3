defaults:
  - _shared
  - _self_

_target_: lookalike.data.readers.oxford_paris.Oxford105k
crop_queries: true # false searches with the whole query image
