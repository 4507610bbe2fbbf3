defaults:
  - _shared
  - _self_

name: googlenet
