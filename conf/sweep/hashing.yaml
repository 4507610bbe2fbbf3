# @package _global_
# HDSH under three rules, beside the hashing baselines.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: hdsh,hdsh_product,hdsh_hash,csq,orthohash,itq,lsh
      model.num_bits: 64,128,256
