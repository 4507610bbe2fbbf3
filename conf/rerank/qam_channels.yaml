defaults:
  - qam
  - _self_

regions: channels
