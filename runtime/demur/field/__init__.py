"""What follows from a stream of verdicts: tracks, alarms, and frames to label."""
