"""Importance-weighted ABC-SMC."""
