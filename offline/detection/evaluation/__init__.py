"""Scoring a model as it is deployed, or the saved scores of any other system."""
