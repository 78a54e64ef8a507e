"""Measure retrodict beside pyABC, ELFI and PyMC, and print the figures against the targets."""

import argparse
import sys

from benchmarks.peers import tables
from benchmarks.peers.experiments import EXPERIMENTS, TOOLS
from benchmarks.records import Records, machine


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--tool", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--row", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--saved", action="store_true", help="print the saved figures only")
    chosen = parser.parse_args()

    records = Records("peers")
    for row in [] if chosen.saved else chosen.row:
        for tool in EXPERIMENTS[row].tools:
            if tool in chosen.tool:
                print(f"Measuring {row}: {tool}", file=sys.stderr)
                records.save(row, tool, EXPERIMENTS[row].measure(TOOLS[tool]))
    print(machine(), tables.comparison(records), tables.targets(records), sep="\n\n")


if __name__ == "__main__":
    main()
