"""Formulas on arrays and tensors: no Lightning, no files."""
