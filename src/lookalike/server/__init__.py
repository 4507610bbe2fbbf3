"""The read-only search server and its page."""
