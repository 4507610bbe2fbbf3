"""Reading a user's folder or table."""
