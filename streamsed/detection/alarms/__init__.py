"""Smoke, carbon monoxide and low-battery alarms, told by their pitch, cadence and persistence."""
