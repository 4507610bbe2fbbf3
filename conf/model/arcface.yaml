defaults:
  - metric_learning
  - _self_

loss:
  _target_: pytorch_metric_learning.losses.ArcFaceLoss
loss_learning_rate: 0.1 # its class weights start from noise, and must find their places before the head moves
