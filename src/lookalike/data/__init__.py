"""Records, ground truth, image loading, sampling and DataModules."""
