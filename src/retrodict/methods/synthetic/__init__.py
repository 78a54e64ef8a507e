"""Bayesian synthetic likelihood."""
