_target_: lookalike.experiment.loggers.tensorboard_logger
