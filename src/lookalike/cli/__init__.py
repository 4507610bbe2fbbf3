"""The commands. Heavy imports wait until a command needs them, so that `--help` answers at once."""
