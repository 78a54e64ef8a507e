"""An SBML model as plain data: a system of ODEs, and all that starts or interrupts it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from retrodict.errors import ProblemError, suggestion

PRIOR = "The prior"
# Parameters of every system: the number 1; whether a switch differs from its held value; and
# a factor of all rates that falls to 0 when one does, with the time at which it did.
ONE, SWITCHED, RUNNING, HALTED_AT = "one", "switched", "running", "halted_at"


@dataclass(frozen=True)
class Quantities:
    """What the prior, `species` and `doses` may name.

    A quantity is an id, which for a species means its amount, or `[X]` for a concentration.
    """

    known: tuple[str, ...]
    ids_by_name: Mapping[str, str]
    read_only: Mapping[str, str]  # by id, the reason

    def check(self, quantity: Any, where: str) -> None:
        if quantity not in self.known:
            # Files often have ids such as `species_3`, and the familiar word as a name.
            own = self.ids_by_name.get(str(quantity))
            hint = f" Its id is {own!r}." if own else suggestion(quantity, self.known)
            if where == PRIOR:
                hint += " If it is not meant for the model, list it in `ignore`."
            raise ProblemError(f"{where} names {quantity!r}, which is no id in the model.{hint}")

    def check_settable(self, quantity: Any, where: str) -> None:
        self.check(quantity, where)
        if reason := self.read_only.get(quantity.strip("[]")):
            raise ProblemError(f"{where} names {quantity!r}, which {reason}")


class Assignment(NamedTuple):
    """`variable = number * formula * unit`, where the unit converts to what the variable stores."""

    variable: str
    number: float = 1.0
    formula: str = ONE
    unit: str = ONE
    reads: frozenset[str] = frozenset()


class Event(NamedTuple):
    trigger: str
    initial_value: bool
    is_persistent: bool
    uses_trigger_time: bool
    delay: str | None
    priority: str | None
    assignments: tuple[Assignment, ...]


class Switch(NamedTuple):
    """A step function, such as a comparison or a floor, that the rates or the triggers read.

    They read `held`, which stays constant while the ODEs are integrated. The integration stops
    where `formula` first differs from it.
    """

    held: str
    formula: str
    is_sign: bool  # of the difference between the two sides of an equation


@dataclass(frozen=True)
class System:
    """Every string but an id or a quantity names a parameter of `text`.

    That is an SBML model of parameters and rules alone, with one event that halts it.
    """

    text: str
    quantities: Quantities
    variables: Mapping[str, str]  # by id
    # For each quantity that can be set, how to set it to 1.
    setters: Mapping[str, Assignment]
    # By id, how the file starts each variable, if it does.
    initial: Mapping[str, Assignment]
    # Each integrated variable, and a first guess at its size: for an amount, its volume.
    states: Mapping[str, str]
    # Each variable that stores a concentration, and its volume.
    concentrations: Mapping[str, str]
    switches: tuple[Switch, ...]
    events: tuple[Event, ...]
    doses: tuple[tuple[float, Assignment], ...]
    outputs: tuple[str, ...]
    # Whether a rate or a switch may change and change back within a step that looks harmless.
    needs_short_steps: bool
