"""From a file to the pixels that a network takes: decode, preprocess, augment."""
