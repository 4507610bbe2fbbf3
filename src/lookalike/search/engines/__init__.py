"""The compiled kernels behind `Gallery`, one engine for each kind of signature."""
