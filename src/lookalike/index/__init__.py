"""A user's photo index on disk."""
