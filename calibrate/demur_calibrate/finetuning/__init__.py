"""Train a classifier's own weights on the user's images. Start at tuning.py."""
