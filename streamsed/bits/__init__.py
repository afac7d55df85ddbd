"""What it takes to run a trained bit-sequence classifier, on a window or along a stream."""
