defaults:
  - metric_learning
  - _self_

loss:
  _target_: pytorch_metric_learning.losses.ProxyAnchorLoss
learning_rate: 5.0e-4
loss_learning_rate: 1.0e-2
