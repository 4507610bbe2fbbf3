# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.num_bits: 16,32,64,128,256
