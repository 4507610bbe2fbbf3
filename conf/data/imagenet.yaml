defaults:
  - _shared
  - _self_

_target_: lookalike.data.readers.imagenet.ImageNet
unseen_classes: 0 # keep this many classes from training, and search among those alone
val_fraction: 0.002 # each validation image searches the whole training set, in every epoch
