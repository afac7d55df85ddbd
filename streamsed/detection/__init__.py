"""From the scores of a network to events."""
