"""What need not be computed twice: decoded pixels, the output of frozen layers, and metadata of files."""
