early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val/map
  mode: max
  patience: 3
  strict: false # without validation images there is nothing to stop on
