"""An encoder on disk."""
