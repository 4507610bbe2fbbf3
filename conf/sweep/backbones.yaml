# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone: resnet18,resnet50,dinov2_small
