"""Sets of images and their labels, as people store them."""
