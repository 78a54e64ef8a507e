"""Tempered SMC beside PyMC's, and synthetic likelihood beside ELFI's, at equal Monte Carlo error.

Each `with_<tool>` module runs in that tool's environment. Its functions take a seed and return one
fit's CPU seconds, its simulations, and its posterior's mean and covariance.
"""
