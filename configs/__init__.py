"""Recipes for `train`, `experiment` and `bits`, and the systemd unit."""
