"""One loss a file. `lookalike.losses` has their public names."""
