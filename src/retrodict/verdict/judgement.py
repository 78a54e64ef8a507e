"""The findings that every run gets, whatever its method."""

from retrodict.results.findings import Finding
from retrodict.results.prior_draws import PriorDraws
from retrodict.results.run import Run
from retrodict.verdict import (
    failures,
    identification,
    misfit,
    prior_edge,
    sample_size,
    seeding,
    setup,
    summaries,
    width,
)
from retrodict.verdict.neighbourhood import LEAST_NEIGHBOURS, Neighbourhood


def judge(run: Run) -> list[Finding]:
    """Those whose code the method has not reported itself."""
    told = {finding.code for finding in run.result.findings}
    found = _on_the_posterior(run, told)
    for check in (sample_size, failures, summaries, seeding, setup):
        found += check.findings(run)
    return [finding for finding in found if finding.code not in told]


def _on_the_posterior(run: Run, told: set[str]) -> list[Finding]:
    prior, near = PriorDraws(run), Neighbourhood.of(run)
    if len(near.z) < LEAST_NEIGHBOURS:
        return [*prior_edge.findings(prior, None), *identification.findings(prior)]
    misfits, edges = list(misfit.findings(near)), list(prior_edge.findings(prior, near))
    found = [*misfits, *edges, *identification.findings(prior)]
    # No tolerance or interval can be right for data that the model does not produce.
    if not misfits and "misfit" not in told:
        found += width.wide_tolerance(prior, near)
        found += width.overconfident(prior, near, at_edge=bool(edges))
    return found
