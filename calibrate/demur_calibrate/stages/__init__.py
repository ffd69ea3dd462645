"""The steps of `calibrate` and `evaluate`. Each takes what it uses, and returns a value."""
