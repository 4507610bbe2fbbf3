"""`lookalike reproduce`: all experiments of a paper, and a verdict on each of its claims."""
