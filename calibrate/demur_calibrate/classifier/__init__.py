"""From the MODEL argument to the graph that ships."""
