"""What a threshold promises, and the statistics that keep it."""
