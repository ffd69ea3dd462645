"""Work that a device does with a guard. It returns values, and prints nothing."""
