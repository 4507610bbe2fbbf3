"""One DataModule for each layout of files. Each turns its layout into a `RetrievalSet`, and no more."""
