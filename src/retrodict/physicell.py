"""PhysiCell as a simulator, as `rd.physicell.Model(...)` and so on."""

from retrodict.simulators.physicell.measures import (
    count_series,
    endpoint_counts,
    endpoint_fractions,
)
from retrodict.simulators.physicell.model import Model
from retrodict.simulators.physicell.output import Output, Snapshot, read
from retrodict.simulators.physicell.places import rule
from retrodict.simulators.physicell.shorthands import path

__all__ = [
    "Model",
    "Output",
    "Snapshot",
    "count_series",
    "endpoint_counts",
    "endpoint_fractions",
    "path",
    "read",
    "rule",
]
