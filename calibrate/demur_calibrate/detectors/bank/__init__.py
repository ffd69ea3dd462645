"""`bank`, the default detector. Start at estimator.py."""
