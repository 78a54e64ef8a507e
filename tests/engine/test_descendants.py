"""Nothing that a simulation starts outlives the run, and nothing else is touched."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import retrodict as rd
from known_answers import fit, noisy_parameter
from processes import is_gone, lines_of, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="others only name such processes")

DETACH = "setsid sleep 300 & echo $! >> {0}; timeout 300 sleep 300 & echo $! >> {0}"


def reject(simulator, **settings):
    return fit(noisy_parameter(simulator), rd.Rejection(keep=2), budget=4, **settings)


@pytest.mark.parametrize("workers", ["here", "pool", "dask"], indirect=True)
def test_what_a_python_simulator_leaves_running_is_ended(workers):
    def simulate(params, rng):
        subprocess.run(DETACH.format("pids"), shell=True, check=True)
        for settings in ({}, {"start_new_session": True, "env": {}}):
            with Path("pids").open("a") as file:
                print(subprocess.Popen(["/bin/sleep", "300"], **settings).pid, file=file)
        return rng.normal()

    assert reject(simulate, workers=workers).n_failed == 0
    assert len(lines_of("pids")) >= 16
    assert all(map(is_gone, lines_of("pids")))


def test_what_a_program_detaches_ends_with_it(tmp_path):
    rd.Command(["sh", "-c", DETACH.format(tmp_path / "pids") + "; echo 1"])(
        {}, np.random.default_rng(0)
    )
    assert list(map(is_gone, lines_of("pids"))) == [True, True]


def test_the_callers_own_processes_and_a_simulators_server_are_spared(caplog):
    before, environment = set(psutil.Process().children()), dict(os.environ)
    others = {"earlier": subprocess.Popen(["sleep", "300"])}
    has_begun, has_ended = threading.Event(), threading.Event()

    def elsewhere():
        has_begun.wait()
        others["of another thread"] = subprocess.Popen(["sleep", "300"])
        has_ended.wait()

    def simulate(params, rng):
        if "server" not in others:
            others["server"] = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        has_begun.set()
        wait_until(lambda: len(others) == 3)
        return rng.normal()

    threading.Thread(target=elsewhere, daemon=True).start()
    try:
        reject(simulate)
        left = {child.pid for child in set(psutil.Process().children()) - before}
        assert left == {other.pid for other in others.values() if other.poll() is None}
        assert len(left) == 3
        assert f"cat ({others['server'].pid})" in caplog.text
        assert os.environ == environment
    finally:
        has_ended.set()
        for other in others.values():
            with other:
                other.kill()
