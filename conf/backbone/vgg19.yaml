defaults:
  - _shared
  - _self_

name: vgg19
