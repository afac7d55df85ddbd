"""Driving detectors over live sources and recordings, and handing their results to the sinks."""
