"""Scoring rankings: the torchmetrics Metric, and the Lightning callbacks around it."""
