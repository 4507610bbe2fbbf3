defaults:
  - _supervised
  - _self_

_target_: lookalike.models.hdsh.HDSH
num_bits: 64
max_classes: 2 # the likeliest classes that a signature keeps, at 4 bytes each
scoring: adaptive # or product, filter, hash, class
threshold: 0.01 # the least product of two probabilities that counts
bit_threshold: mean # a bit is set above the mean of the image's units; `fixed`: above 1/2
weights: [0.5, 1.0] # of fc6 and fc7, as the hash head reads them
class_weights: [0.5, 1.0] # and as the class head does; the paper's is [0, 1]
hierarchy_weight: 0.2 # how far related classes count, where the data has a hierarchy; 0 ignores it
hash_start: auto # itq or random; auto takes random only for the adaptive rule with no more photos to fit on
hash_learning_rate: null # null: 0.01 from random planes, 0.001 from ITQ
