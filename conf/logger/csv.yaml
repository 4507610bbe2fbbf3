_target_: lookalike.runs.trackers.CsvTracker
