# The keys of every data set. A config file for a reader of your own adds its _target_.
defaults:
  - /lookalike.data.module.RetrievalDataModule@_here_
