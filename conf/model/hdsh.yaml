defaults:
  - _supervised
  - _self_

_target_: lookalike.models.hdsh.HDSH
num_bits: 64
max_classes: 4 # the likeliest classes that a signature keeps, at 4 bytes each
scoring: adaptive # or product, filter, hash, class
threshold: 0.01 # the least product of two probabilities that counts
weights: [0.5, 1.0] # of fc6 and fc7, as the hash head reads them
hierarchy_weight: 0.2 # how far related classes count, where the data has a hierarchy; 0 ignores it
hash_start: auto # itq or open; auto takes open only for the adaptive rule with no more photos to fit on
hash_learning_rate: 1.0e-3
quantisation_weight: 0.1
balance_weight: 0.1
