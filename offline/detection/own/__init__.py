"""Learning a user's own sounds from a few examples, on the bundled network's embedding."""
