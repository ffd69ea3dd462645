"""The guard file and its card."""
