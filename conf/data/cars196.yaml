defaults:
  - _shared
  - _self_

_target_: lookalike.data.readers.fine_grained.Cars196
split: disjoint # or `classification`, the publisher's
crop_to_boxes: false
