"""The stages of `calibrate` and `evaluate`, each in a file that is named for what it makes.

A stage of `calibrate` takes the value of the one before, and returns one that adds its own fields.
"""
