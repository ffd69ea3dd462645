"""Rewrites of a guard that keep its values and save time."""
