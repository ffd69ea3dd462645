"""Gorbett and Blanchard's and Feinman et al.'s experiments."""
