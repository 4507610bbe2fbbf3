defaults:
  - _shared
  - _self_

name: google/siglip2-base-patch16-224
