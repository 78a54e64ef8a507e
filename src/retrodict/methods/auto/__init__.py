"""`rd.Auto`: rounds of simulation steered by an emulated likelihood, and a checked finish."""
