"""Plain modules from image to signature, and how they are stored."""
