"""Clusters that the command connects to or starts, once there is something to simulate."""

import logging
import sys
from abc import ABC, abstractmethod
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

from retrodict.errors import SettingsError, SimulationError, one_of, whole_number

_QUEUES = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "moab": "MoabCluster",
    "oar": "OARCluster",
    "htcondor": "HTCondorCluster",
}
_LOOPBACK = "127.0.0.1"
_SECONDS_BETWEEN_REPLACEMENTS = 5.0


def is_client(workers: Any) -> bool:
    """Whoever has a client has imported Dask, and no one else need pay for that."""
    return "distributed" in sys.modules and isinstance(workers, sys.modules["distributed"].Client)


def _require(module: str) -> None:
    if find_spec(module) is None:
        raise SettingsError("A cluster needs Dask: pip install distributed dask-jobqueue.")


class Cluster(ABC):
    # How many simulations it runs at once, where that is known beforehand.
    slots: int | None = None

    def __init__(self) -> None:
        self._open = ExitStack()
        self._client: Any = None

    def client(self) -> Any:
        if self._client is None:
            from distributed import Client

            place = self._start()
            try:
                self._client = self._open.enter_context(Client(place, set_as_default=False))
            except (OSError, ValueError, TypeError) as error:
                raise SimulationError(f"No Dask scheduler answers at {place}: {error}") from error
        return self._client

    def close(self) -> None:
        self._client = None
        self._open.close()

    @abstractmethod
    def _start(self) -> Any:
        """What a client connects to."""


class Scheduler(Cluster):
    """One that is running already, and goes on afterwards."""

    def __init__(self, address: str) -> None:
        if not isinstance(address, str) or not address.rpartition(":")[2].isdecimal():
            raise SettingsError(
                f"A scheduler's address is like tcp://127.0.0.1:8786, not {address!r:.60}."
            )
        _require("distributed")
        super().__init__()
        self._address = address

    def _start(self) -> Any:
        return self._address


class Queue(Cluster):
    """A scheduler in this process, and so many batch jobs, each replaced when it ends."""

    def __init__(self, kind: Any, jobs: int, settings: dict[str, Any]) -> None:
        super().__init__()
        self._kind, self._name = kind, kind.job_cls.config_name
        self._jobs, self._settings = whole_number("jobs", jobs), settings
        if absent := [key for key in ("cores", "memory") if self._given(key) is None]:
            raise SettingsError(
                f'Give each job\'s {" and ".join(absent)}, as in cores = 16, memory = "32GB".'
            )
        self.slots = self._jobs * whole_number("cores", self._given("cores"))

    @staticmethod
    def kind(name: str) -> Any:
        """The class of dask-jobqueue for a queueing system."""
        _require("dask_jobqueue")
        import dask_jobqueue

        return getattr(dask_jobqueue, _QUEUES[one_of("name", name, _QUEUES)])

    def _start(self) -> Any:
        from distributed.core import Status
        from tornado.ioloop import PeriodicCallback

        def fill() -> None:
            cluster.scale(jobs=self._jobs)

        async def submit() -> None:
            fill()
            try:
                await cluster
                for job in list(cluster.workers.values()):
                    await job  # which raises if the queue refused it
            except Exception:
                for job in cluster.workers.values():
                    job.status = Status.failed  # or else the cluster would refuse to close
                raise
            PeriodicCallback(fill, 1000 * _SECONDS_BETWEEN_REPLACEMENTS).start()

        try:
            cluster = self._open.enter_context(self._kind(**self._arguments()))
            cluster.sync(submit)
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise SettingsError(f"The {self._name} cluster cannot be started: {error}") from error
        return cluster

    def _arguments(self) -> dict[str, Any]:
        """Left alone, dask-jobqueue would open every port on every interface."""
        given = self._given
        scheduler = {"dashboard_address": f"{_LOOPBACK}:0", **(given("scheduler_options") or {})}
        worker = ["--dashboard-address", f"{_LOOPBACK}:0"]
        if not (given("interface") or scheduler.keys() & {"host", "interface"}):
            scheduler["host"] = _LOOPBACK
            logging.getLogger("retrodict").warning(
                "The scheduler listens on loopback, so only jobs on this machine can join. For "
                'other nodes, name their network under [cluster], as in interface = "ib0".'
            )
        if not given("interface") and scheduler.get("host") in (_LOOPBACK, "localhost"):
            worker += ["--host", _LOOPBACK]
        # Each slot is a process in any case, and Dask replaces only jobs that hold one worker.
        return {
            "processes": 1,
            **self._settings,
            "scheduler_options": scheduler,
            "worker_extra_args": [*worker, *(given("worker_extra_args") or [])],
        }

    def _given(self, key: str) -> Any:
        import dask

        return self._settings.get(key, dask.config.get(f"jobqueue.{self._name}.{key}", None))
