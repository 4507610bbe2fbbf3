defaults:
  - _shared
  - _self_

name: facebook/dinov2-with-registers-small
