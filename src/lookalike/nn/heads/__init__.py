"""The second half of an encoder: from features to signatures."""
