"""Plots of a run, and the page that gathers them."""
