# For a loss of your own: model.loss._target_=my_module.MyLoss
defaults:
  - /lookalike.MetricLearning@_here_
