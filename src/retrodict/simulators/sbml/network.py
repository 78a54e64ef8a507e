"""An SBML model as a network for Gillespie's method, or the reason why it is none."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import libsbml

from retrodict.errors import ProblemError
from retrodict.simulators.gillespie import Network
from retrodict.simulators.sbml.mathml import Inexact, Translator
from retrodict.simulators.schedule import Dose

# For each comparison: the side on which time stands, and whether its threshold is included.
_TIME_TRIGGERS = {
    libsbml.AST_RELATIONAL_GEQ: (0, True),
    libsbml.AST_RELATIONAL_GT: (0, False),
    libsbml.AST_RELATIONAL_LEQ: (1, True),
    libsbml.AST_RELATIONAL_LT: (1, False),
}


@dataclass(frozen=True)
class Translation:
    network: Network
    state: list[str]  # the ids behind x[i]
    constants: list[str]  # and behind c[j]
    jump_times: list[str]  # source in the constants: infinite for an event that never fires


def translate(model: Any, outputs: Sequence[str], doses: Sequence[Dose]) -> Translation:
    try:
        return _translate(model, outputs, doses)
    except Inexact as reason:
        raise ProblemError(
            f"integrator='gillespie' cannot simulate this model exactly: {reason}. Change the "
            "model, or use integrator='ode'."
        ) from None


def _translate(model: Any, outputs: Sequence[str], doses: Sequence[Dose]) -> Translation:
    for rule in model.getListOfRules():
        if rule.isRate():
            raise Inexact(f"{rule.getVariable()!r} changes continuously, by a rate rule")
    if any(one.isSetConversionFactor() for one in (model, *model.getListOfSpecies())):
        raise Inexact("it has conversion factors")
    if not model.getNumReactions():
        raise Inexact("it has no reactions")

    steps = [_steps(model, reaction) for reaction in model.getListOfReactions()]
    counts = list(dict.fromkeys(name for step in steps for name in step))
    events = model.getListOfEvents()
    assigned = (a.getVariable() for event in events for a in event.getListOfEventAssignments())
    state = list(dict.fromkeys([*counts, *assigned, *(d.target.strip("[]") for d in doses)]))
    for name in state:
        if model.getSpecies(name) is None and model.getParameter(name) is None:
            raise Inexact(f"an event or a dose changes {name!r}, which is no species or parameter")
    translator = Translator(model, state)
    jumps = [_jump(event, state, translator) for event in events]
    network = Network(
        len(counts),
        [_propensity(reaction, translator) for reaction in model.getListOfReactions()],
        [{state.index(name): n for name, n in step.items()} for step in steps],
        jumps + [_dose(model, dose, state, translator) for dose in doses],
        [translator.quantity(quantity) for quantity in outputs],
    )
    event_times = [_time_of(event, translator) for event in events]
    jump_times = event_times + [_dose_time(dose.time, event_times) for dose in doses]
    return Translation(network, state, translator.constants, jump_times)


def _steps(model: Any, reaction: Any) -> dict[str, int]:
    steps: Counter[str] = Counter()
    for sign, side in ((-1, reaction.getListOfReactants()), (1, reaction.getListOfProducts())):
        for reference in side:
            own, number = reference.getId(), reference.getStoichiometry()
            is_computed = own and (model.getRuleByVariable(own) or model.getInitialAssignment(own))
            if is_computed or not float(number).is_integer():
                raise Inexact(f"a stoichiometry of {reaction.getId()!r} is no fixed whole number")
            species = model.getSpecies(reference.getSpecies())
            if not species.getBoundaryCondition() and not species.getConstant():
                steps[species.getId()] += sign * int(number)
    return {name: n for name, n in steps.items() if n}


def _propensity(reaction: Any, translator: Translator) -> str:
    translator.reads_time = translator.subtracts_state = False
    source = translator.source(reaction.getKineticLaw().getMath())
    if translator.reads_time:
        raise Inexact(f"the rate of {reaction.getId()!r} depends on time")
    if reaction.getReversible() and translator.subtracts_state:
        raise Inexact(
            f"{reaction.getId()!r} is reversible and its law is a net rate, so it must be split "
            "into two irreversible reactions"
        )
    return source


def _jump(event: Any, state: list[str], translator: Translator) -> dict[int, str]:
    if event.isSetDelay() or event.isSetPriority():
        raise Inexact(f"the event {event.getId()!r} has a delay or a priority")
    jump = {}
    for assignment in event.getListOfEventAssignments():
        name = assignment.getVariable()
        value = translator.source(assignment.getMath())
        if event.getUseValuesFromTriggerTime():
            value = value.replace("x[", "before[")
        jump[state.index(name)] = f"{value} * {translator.volume(name) or 1.0}"
    return jump


def _dose(model: Any, dose: Dose, state: list[str], translator: Translator) -> dict[int, str]:
    name, amount = dose.target.strip("[]"), dose.amount
    size = translator.symbol(amount) if isinstance(amount, str) else repr(float(amount))
    if name != dose.target:
        size += f" * {translator.symbol(model.getSpecies(name).getCompartment())}"
    return {state.index(name): f"x[{state.index(name)}] + {size}"}


def _dose_time(time: float, event_times: Sequence[str]) -> str:
    """A dose follows an event at its time, and otherwise comes just before a record there.

    Each stop uses up a draw, so moving one would change what the seeds of stored runs give.
    """
    return f"{time!r} if {time!r} in [{', '.join(event_times)}] else {time * (1 - 1e-11)!r}"


def _time_of(event: Any, translator: Translator) -> str:
    trigger = event.getTrigger()
    condition = trigger.getMath() if trigger else None
    if condition and condition.getType() in _TIME_TRIGGERS and condition.getNumChildren() == 2:
        side, is_included = _TIME_TRIGGERS[condition.getType()]
        translator.reads_time = False
        threshold = translator.source(condition.getChild(1 - side))
        is_fixed = not translator.reads_time and "x[" not in threshold
        if is_fixed and condition.getChild(side).getType() == libsbml.AST_NAME_TIME:
            first = threshold if is_included else f"np.nextafter({threshold}, inf)"
            # A trigger that holds from the start fires then only if it counts as false before.
            return f"{first} if {first} > 0 else {'inf' if trigger.getInitialValue() else '0.0'}"
    raise Inexact(f"the trigger of the event {event.getId()!r} is not of the form `time >= T`")
