"""The parts of `antialiasing.py`."""
