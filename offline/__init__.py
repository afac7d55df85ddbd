"""Training and evaluation. Needs the `teach` extra, and `train` for what uses torch."""
