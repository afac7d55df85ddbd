"""Where samples come from: devices, files and streams."""
