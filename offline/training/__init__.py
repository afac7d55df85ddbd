"""The training loop, checkpoints and the experiment runner."""
