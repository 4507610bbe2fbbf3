defaults:
  - _shared
  - _self_

name: vgg16
