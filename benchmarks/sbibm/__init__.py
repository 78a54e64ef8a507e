"""`rd.Auto` on nine tasks of the benchmark of Lueckmann et al. (2021, arXiv:2101.04653)."""
