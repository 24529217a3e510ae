"""The tuner times the schedules of a manifest, and writes the winners into it."""
