# Several processes on the CPU, to try a multi-GPU run without GPUs.
defaults:
  - default
  - _self_

accelerator: cpu
devices: 2
