"""Observed data from the files that people keep them in."""
