"""Scores of a detector against reference labels. Needs no torch."""
