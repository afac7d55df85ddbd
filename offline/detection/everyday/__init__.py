"""The recipe of the bundled model: its recordings, teacher, training and thresholds."""
