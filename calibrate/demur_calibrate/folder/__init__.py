"""The calibration folder. With `graph` and `files`, it is all that export imports."""
