"""Frames, mel, pitch and TDOA, computed incrementally."""
