"""The stages of `calibrate`, each in a file that is named for what it makes.

A stage takes the values that it reads, and returns only what it makes. pipeline.py joins them.
"""
