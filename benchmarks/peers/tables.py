"""The saved figures as two tables: the tools side by side, and the targets."""

from typing import NamedTuple

from benchmarks.peers.experiments import TOOLS
from benchmarks.records import Records, figure, markdown

ROWS = (
    ("µs per simulation, population 1,000, plain", "plain-1000", "microseconds_each"),
    ("µs per simulation, population 1,000, batched", "batched-1000", "microseconds_each"),
    ("µs per simulation, population 10,000, plain", "plain-10000", "microseconds_each"),
    ("µs per simulation, population 10,000, batched", "batched-10000", "microseconds_each"),
    ("SIR: simulations per effective sample", "sir-plain", "simulations_per_ess"),
    ("SIR: CPU seconds, plain", "sir-plain", "cpu_seconds"),
    ("SIR: CPU seconds, batched", "sir-batched", "cpu_seconds"),
    ("SIR: mean of R0 (exactly 2.570)", "sir-plain", "mean"),
    ("SIR: sd of R0 (exactly 0.163)", "sir-plain", "sd"),
    ("Simulations finished before `kill -9`", "kill", "finished"),
    ("Of those, lost", "kill", "lost"),
    ("Import, CPU seconds", "import", "cpu_seconds"),
    ("Import and load the sampler, CPU seconds", "import", "cpu_seconds_until_ready"),
)


class Target(NamedTuple):
    """A bound on one figure, or on its ratio to the same figure of another experiment or tool."""

    title: str
    key: str
    cell: tuple[str, str]
    divisor: tuple[str, str] | None
    bound: float
    at_least: bool


def _lead(peer: str, experiment: str, times: float) -> Target:
    title = f"Times ahead of {TOOLS[peer].title} ({experiment})"
    ours = (experiment, "retrodict")
    return Target(title, "microseconds_each", (experiment, peer), ours, times, at_least=True)


def _growth(kind: str) -> Target:
    title = f"Time for ten times the population ({kind})"
    large, small = (f"{kind}-10000", "retrodict"), (f"{kind}-1000", "retrodict")
    return Target(title, "cpu_seconds", large, small, 15, at_least=False)


TARGETS = (
    _lead("pyabc", "plain-1000", 40),
    _lead("pymc", "plain-1000", 4),
    _lead("pymc-c", "plain-1000", 4),
    _lead("elfi", "batched-1000", 5),
    _growth("plain"),
    _growth("batched"),
    Target("Import, CPU seconds", "cpu_seconds", ("import", "retrodict"), None, 0.5, False),
)


def comparison(records: Records) -> str:
    rows = [
        [title]
        + [figure(cell[key]) if (cell := records.get(experiment, tool)) else "" for tool in TOOLS]
        for title, experiment, key in ROWS
    ]
    return markdown(["", *(tool.title for tool in TOOLS.values())], rows)


def targets(records: Records) -> str:
    rows = []
    for target in TARGETS:
        cell = records.get(*target.cell)
        divisor = records.get(*target.divisor) if target.divisor else {target.key: 1}
        bound = f"at {'least' if target.at_least else 'most'} {target.bound}"
        if cell and divisor:
            value = cell[target.key] / divisor[target.key]
            met = value >= target.bound if target.at_least else value <= target.bound
            rows.append([target.title, figure(value), bound, "met" if met else "missed"])
        else:
            rows.append([target.title, "", bound, "not measured"])
    return markdown(["", "Measured", "Target", ""], rows)
