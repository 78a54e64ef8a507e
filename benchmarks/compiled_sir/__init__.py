"""The SIR problem to ε = 0.1 in wall time on two cores: `rd.compiled` beside pyABC and ELFI."""
