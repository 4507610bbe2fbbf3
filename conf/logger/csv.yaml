_target_: lookalike.runs.loggers.csv_logger
