"""`evaluate`, in pipeline.py, and its stages."""
