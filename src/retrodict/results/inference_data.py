"""A run as the xarray DataTree that ArviZ reads."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from retrodict.version import __version__

if TYPE_CHECKING:
    from retrodict.results.run import Run


def to_data_tree(run: "Run", draws: int | None, seed: int) -> Any:
    """ArviZ knows no weights, so the particles are resampled to equal ones."""
    posterior = run.posterior
    sample = posterior.sample(draws or max(round(posterior.ess), 1), seed)
    varying = [p.name for p in posterior.parameters if p.role != "fixed"]
    variables = {name: (("chain", "draw"), sample[name].to_numpy()[None]) for name in varying}
    coordinates = {"chain": [0], "draw": np.arange(len(sample))}
    attributes = {"inference_library": "retrodict", "inference_library_version": __version__}
    observed = xr.Dataset(
        {"summaries": ("summary", run.target.values)}, {"summary": run.target.names}
    )
    groups = {
        "posterior": xr.Dataset(variables, coordinates, attributes),
        "observed_data": observed,
    }
    return xr.DataTree.from_dict(groups)
