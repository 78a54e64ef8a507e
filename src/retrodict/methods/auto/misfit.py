"""Data that lie outside what the simulator produces."""

import numpy as np

from retrodict.arrays import Floats, Mask
from retrodict.errors import listing
from retrodict.results.findings import Finding
from retrodict.stats.scales import constant_columns, robust_scale


def far_beyond(summaries: Floats, observed: Floats) -> Mask:
    """Summaries whose observed value lies further out than their tails make possible."""
    least, low, high, most = np.quantile(summaries, [0, 0.05, 0.95, 1], axis=0)
    reach = np.maximum(most - least, 5 * np.maximum(most - high, low - least))
    beyond = (observed < least - reach) | (observed > most + reach)
    constant = constant_columns(summaries)
    if constant.all():
        return np.asarray(~np.isclose(summaries[0], observed, rtol=1e-9, atol=0))
    return np.asarray(beyond & ~constant)


def misfit_finding(nearest: Floats, observed: Floats, names: list[str]) -> Finding:
    centre = np.median(nearest, axis=0)
    gaps = np.abs(observed - centre) / (robust_scale(nearest) + 1e-9 * np.abs(observed) + 1e-100)
    worst = [i for i in np.argsort(-gaps)[:3] if gaps[i] >= min(3, gaps.max())]
    culprits = listing(f"{names[i]} ({observed[i]:.4g} against {centre[i]:.4g})" for i in worst)
    return Finding(
        "misfit",
        "The data lie outside what the simulator produced, at any parameters tried. They differ "
        f"most from the nearest simulations in {culprits}. The posterior is plain ABC: it shows "
        "which parameters come closest, not that the model is right. Add the noise or mechanism "
        "that the model lacks, widen the prior, or leave those summaries out.",
    )
