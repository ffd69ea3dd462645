"""The figures for people: as text, and as an HTML page."""
