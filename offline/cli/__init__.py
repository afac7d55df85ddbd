"""The commands that need the `teach` or the `train` extra."""
