"""Ways of laying out recordings and labels. Each is a `Layout`, listed in `recognition.py`."""
