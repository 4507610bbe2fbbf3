"""Hydra configs, installed as `lookalike.conf`."""
