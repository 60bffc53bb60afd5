"""`stnkit predict` and `stnkit export`. Neither loads Lightning, which takes seconds."""
