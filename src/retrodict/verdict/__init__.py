"""Findings from the simulations that a run has already paid for."""
