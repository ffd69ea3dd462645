"""The user's images: opened, catalogued, and dealt into parts."""
