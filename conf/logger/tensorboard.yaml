_target_: lookalike.runs.trackers.TensorBoardTracker
