"""Plots of a run, live or loaded, such as `rd.plot.marginals(run)`. Each returns its figure."""

import functools
from collections.abc import Callable
from typing import ParamSpec

from matplotlib.figure import Figure

from retrodict.charts.sheet import Sheet
from retrodict.reporting import course, models, simulations
from retrodict.reporting import pairs as two_at_a_time
from retrodict.reporting import posteriors as one_at_a_time

_Arguments = ParamSpec("_Arguments")


def _as_figure(sheet: Callable[_Arguments, Sheet]) -> Callable[_Arguments, Figure]:
    @functools.wraps(sheet)
    def plot(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Figure:
        return sheet(*args, **kwargs).figure()

    return plot


marginals = _as_figure(one_at_a_time.marginals)
posteriors = _as_figure(one_at_a_time.posteriors)
ridgeline = _as_figure(one_at_a_time.ridgeline)
pairs = _as_figure(two_at_a_time.pairs)
transition = _as_figure(two_at_a_time.transition)
convergence = _as_figure(course.convergence)
traces = _as_figure(course.traces)
predictive = _as_figure(simulations.predictive)
ranks = _as_figure(simulations.ranks)
failures = _as_figure(simulations.failures)
normality = _as_figure(simulations.normality)
model_probabilities = _as_figure(models.model_probabilities)

__all__ = [
    "convergence",
    "failures",
    "marginals",
    "model_probabilities",
    "normality",
    "pairs",
    "posteriors",
    "predictive",
    "ranks",
    "ridgeline",
    "traces",
    "transition",
]
