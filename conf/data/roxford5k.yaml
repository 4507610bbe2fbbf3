defaults:
  - _shared
  - _self_

_target_: lookalike.data.readers.revisited.RevisitedOxford
crop_queries: true # false searches with the whole query image
