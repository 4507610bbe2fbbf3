# @package _global_
# The SPoC paper's comparison: every pooling and encoding, deep and SIFT. Give data.fit_path.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: spoc,sum,max,gem,crow,rmac,multilayer,bof,vlad,fisher,triangulation,sift_bof,sift_vlad,sift_fisher,sift_triangulation
