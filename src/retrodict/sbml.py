"""Models kept as SBML, as `rd.sbml.Model(...)`."""

from retrodict.simulators.sbml.model import Model
from retrodict.simulators.sbml.noise import Noise

__all__ = ["Model", "Noise"]
