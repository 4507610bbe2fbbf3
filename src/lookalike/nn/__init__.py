"""Plain torch modules from image to signature. No Lightning, and no files."""
