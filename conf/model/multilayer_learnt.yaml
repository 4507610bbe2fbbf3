defaults:
  - _supervised
  - _self_

_target_: lookalike.models.multilayer.LearntMultilayer
num_stages: 3 # the backbone's last ones; the original takes GoogLeNet's last 8
grid: 4 # each map is max-pooled to this size
dim: 256
