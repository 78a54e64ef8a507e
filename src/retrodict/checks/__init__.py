"""Checks that simulate or refit, model choice and sensitivity analysis."""
