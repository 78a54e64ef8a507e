"""How simulations are run, whatever the method."""

from dataclasses import dataclass
from typing import Any

from retrodict.errors import number_within, one_of, whole_number


@dataclass(frozen=True)
class Options:
    workers: Any = "auto"
    timeout: float | None = None
    on_failure: str = "reject"
    keep_outputs: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.workers, str):
            one_of("workers, if not a number of processes,", self.workers, ("auto",))
        else:
            object.__setattr__(self, "workers", whole_number("workers", self.workers))
        if self.timeout is not None:
            object.__setattr__(self, "timeout", number_within("timeout", self.timeout))
        one_of("on_failure", self.on_failure, ("reject", "raise"))

    def describe(self) -> dict[str, Any]:
        return dict(vars(self))
