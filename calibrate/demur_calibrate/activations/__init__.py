"""What the graph that ships makes of each image."""
