"""Scoring rankings: the torchmetrics Metrics, and the Lightning callback that feeds them."""
