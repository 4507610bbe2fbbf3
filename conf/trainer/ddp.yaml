# Every GPU of the machine, unless trainer.devices says how many.
defaults:
  - default
  - _self_

accelerator: gpu
devices: auto
