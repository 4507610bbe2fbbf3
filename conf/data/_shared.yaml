# The keys of every data set. A config file for a reader of your own adds its _target_.
defaults:
  - /lookalike.RetrievalDataModule@_here_
