"""Cross-validated comparisons of detectors that are trained from scratch."""
