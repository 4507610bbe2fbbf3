"""One run from start to finish: its folder, status and provenance."""
