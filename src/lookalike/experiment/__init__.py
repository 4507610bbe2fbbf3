"""config -> model and data -> run -> results."""
