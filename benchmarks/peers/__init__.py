"""retrodict beside pyABC, ELFI and PyMC: `python -m benchmarks.peers`.

Each `with_<tool>` module runs in that tool's environment and has two functions:
`fit(task, population, batched, seed, folder) -> Fit`, and `simulations_kept(folder) -> int`,
which counts the simulations that a killed fit would not have to run again.
"""
