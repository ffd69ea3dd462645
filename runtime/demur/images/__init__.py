"""From any image to the bytes that the graph takes. Calibration and runtime share this."""
