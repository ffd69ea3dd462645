"""Making erroneous images from good ones."""
