"""The command line of the studies on these tasks."""

import argparse

from threadpoolctl import threadpool_limits

from benchmarks.records import Records
from benchmarks.sbibm import measures, tasks

OBSERVATIONS = (1, 2, 3)


def measurer(records, again):
    def measure(task, column, function, *arguments):
        if again or records.get(task, column) is None:
            records.save(task, column, function(task, *arguments))
        return records.get(task, column)

    return measure


def run_studies(prefix, functions, usage, names=tuple(tasks.TASKS)):
    """Each function takes the tasks' names and a `measure`, and returns a table."""
    studies = {study.__name__: study for study in functions}
    parser = argparse.ArgumentParser(usage=usage)
    parser.add_argument("studies", nargs="*", help=f"of {', '.join(studies)}; by default all")
    parser.add_argument("--tasks", nargs="+", choices=names, default=list(names))
    parser.add_argument("--again", action="store_true", help="replace saved figures")
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - set(studies):
        parser.error(f"there is no study named {unknown.pop()}")
    if not tasks.DATA.is_dir():
        parser.error(f"the tasks' observations and references are missing from {tasks.DATA}")
    measures.cpu_time("two_moons", 1000)  # so that no figure pays for imports
    with threadpool_limits(1):
        for name in arguments.studies or studies:
            measure = measurer(Records(f"{prefix}_{name}"), arguments.again)
            print(studies[name](arguments.tasks, measure), end="\n\n", flush=True)
