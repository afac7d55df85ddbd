"""Where a sound comes from."""
