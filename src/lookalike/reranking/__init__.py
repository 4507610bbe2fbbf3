"""Second looks at a ranking's first hits, the same in `eval.py` and `lookalike search`. Only `regions` needs torch."""
