"""Detector networks, their training, export and metrics."""
