"""The findings that every run gets, whatever its method."""

from retrodict.results.findings import Finding
from retrodict.results.run import Run
from retrodict.verdict import failures, sample_size, seeding, setup, summaries


def judge(run: Run) -> list[Finding]:
    checks = (sample_size, failures, summaries, seeding, setup)
    return [finding for check in checks for finding in check.findings(run)]
