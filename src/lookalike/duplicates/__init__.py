"""Finding files that hold the same picture, by their pixels alone."""
