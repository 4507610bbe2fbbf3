defaults:
  - _shared
  - _self_

_target_: lookalike.data.readers.own_photos.Manifest
label_separator: null # what stands between several labels in one cell, such as ";"
