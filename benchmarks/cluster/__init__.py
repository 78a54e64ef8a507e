"""How well workers are used: two local ones, and 64 slots of a Dask cluster beside pyABC."""
