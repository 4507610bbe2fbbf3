"""The cache of a frozen backbone's output."""
