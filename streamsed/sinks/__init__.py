"""Where updates go. `sink.py` has the protocol, and `opening.py` the table."""
