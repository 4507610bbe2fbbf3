# @package _global_
# HDSH's quantised signature, beside plain product quantisation.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: hdsh,pq
      model.bytes: 8,16,32,64
