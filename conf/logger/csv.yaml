_target_: lookalike.experiment.loggers.csv_logger
