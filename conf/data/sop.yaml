defaults:
  - _shared
  - _self_

_target_: lookalike.data.readers.products.OnlineProducts
