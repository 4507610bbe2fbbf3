_target_: lookalike.runs.loggers.tensorboard_logger
