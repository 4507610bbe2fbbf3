"""Records, ground truth, splits, sampling and the DataModule."""
