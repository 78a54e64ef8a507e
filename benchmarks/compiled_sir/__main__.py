import argparse
import sys
from dataclasses import replace

from benchmarks import compiled_sir, environments
from benchmarks.measuring import call
from benchmarks.records import Records, figure, markdown

PEERS = {
    peer.name: replace(
        peer, name=f"{peer.name}-numba", requirements=(*peer.requirements, "numba>=0.68", "psutil")
    )
    for peer in (environments.PYABC, environments.ELFI)
}
# ELFI is tried in one process and in two, with small and large batches, and its best is shown.
_ELFI = [{"cores": cores, "batch_size": size} for cores in (1, 2) for size in (1_000, 4_000)]
ROWS = {
    "retrodict": ("retrodict, compiled", "retrodict", True, [{"cores": 2}]),
    "elfi": ("ELFI, vectorised", "elfi", False, _ELFI),
    "elfi-compiled": ("ELFI, compiled", "elfi", True, _ELFI),
    "pyabc": ("pyABC, plain", "pyabc", False, [{"cores": 2}]),
    "pyabc-compiled": ("pyABC, compiled", "pyabc", True, [{"cores": 2}]),
}
WALL = "wall_seconds_per_1000_ess"
COLUMNS = {
    WALL: "Wall seconds",
    "cpu_seconds_per_1000_ess": "CPU seconds",
    "simulations": "Simulations",
    "mean": "Mean R0",
    "cores_used_by_others": "Cores used by others",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.compiled_sir", description=compiled_sir.__doc__
    )
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=list(ROWS))
    records = Records("compiled_sir")
    for row in parser.parse_args().rows:
        _, package, compiled, trials = ROWS[row]
        python = PEERS[package].python() if package in PEERS else sys.executable
        for settings in trials:
            figures = call(
                "benchmarks.compiled_sir.trials:fits",
                python,
                package=package,
                compiled=compiled,
                **settings,
            )
            records.save(row, ", ".join(f"{k} {v}" for k, v in settings.items()), figures)

    lines = []
    for row, cells in records.cells.items():
        setting, best = min(cells.items(), key=lambda cell: cell[1][WALL])
        lines.append([ROWS[row][0], setting, *(figure(best[key]) for key in COLUMNS)])
    print("Seconds are for 1,000 effective samples.")
    print(markdown(["Tool", "Best setting", *COLUMNS.values()], lines))


main()
