"""The formulas of an SBML model as Python source, in the form that `gillespie.Network` takes."""

import math
from collections.abc import Sequence
from typing import Any

import libsbml

_JOINERS = {
    libsbml.AST_PLUS: (" + ", "0.0"),
    libsbml.AST_TIMES: (" * ", "1.0"),
    libsbml.AST_MINUS: (" - ", None),
    libsbml.AST_DIVIDE: (" / ", None),
    libsbml.AST_POWER: (" ** ", None),
    libsbml.AST_FUNCTION_POWER: (" ** ", None),
    libsbml.AST_LOGICAL_AND: (" and ", "True"),
    libsbml.AST_LOGICAL_OR: (" or ", "False"),
    libsbml.AST_RELATIONAL_EQ: (" == ", None),
    libsbml.AST_RELATIONAL_NEQ: (" != ", None),
    libsbml.AST_RELATIONAL_GEQ: (" >= ", None),
    libsbml.AST_RELATIONAL_GT: (" > ", None),
    libsbml.AST_RELATIONAL_LEQ: (" <= ", None),
    libsbml.AST_RELATIONAL_LT: (" < ", None),
}
_TEMPLATES = {
    (libsbml.AST_MINUS, 1): "-{0}",
    (libsbml.AST_LOGICAL_NOT, 1): "not {0}",
    (libsbml.AST_CONSTANT_E, 0): repr(math.e),
    (libsbml.AST_CONSTANT_PI, 0): repr(math.pi),
    (libsbml.AST_CONSTANT_TRUE, 0): "True",
    (libsbml.AST_CONSTANT_FALSE, 0): "False",
    (libsbml.AST_NAME_AVOGADRO, 0): "6.02214179e23",
    (libsbml.AST_NAME_TIME, 0): "t",
    (libsbml.AST_FUNCTION_ABS, 1): "np.abs({0})",
    (libsbml.AST_FUNCTION_EXP, 1): "np.exp({0})",
    (libsbml.AST_FUNCTION_LN, 1): "np.log({0})",
    (libsbml.AST_FUNCTION_LOG, 2): "np.log({1}) / np.log({0})",
    (libsbml.AST_FUNCTION_ROOT, 2): "{1} ** (1.0 / {0})",
    (libsbml.AST_FUNCTION_FLOOR, 1): "np.floor({0})",
    (libsbml.AST_FUNCTION_CEILING, 1): "np.ceil({0})",
    (libsbml.AST_FUNCTION_SIN, 1): "np.sin({0})",
    (libsbml.AST_FUNCTION_COS, 1): "np.cos({0})",
    (libsbml.AST_FUNCTION_TANH, 1): "np.tanh({0})",
    (libsbml.AST_FUNCTION_MIN, 2): "np.minimum({0}, {1})",
    (libsbml.AST_FUNCTION_MAX, 2): "np.maximum({0}, {1})",
}


class Inexact(Exception):
    """A part of a model that Gillespie's method cannot simulate exactly."""


class Translator:
    """Expands assignment rules, and numbers the constants as it meets them."""

    def __init__(self, model: Any, state: Sequence[str]) -> None:
        self._model = model
        self._state = {name: i for i, name in enumerate(state)}
        self.constants: list[str] = []
        # What the formulas did since these were last cleared.
        self.reads_time = self.subtracts_state = False

    def source(self, node: Any) -> str:
        kind = node.getType()
        if node.isNumber():
            return f"({float(node.getValue())!r})"
        if kind == libsbml.AST_NAME:
            return self.symbol(node.getName())
        parts = [self.source(node.getChild(i)) for i in range(node.getNumChildren())]
        self.reads_time |= kind == libsbml.AST_NAME_TIME
        self.subtracts_state |= kind == libsbml.AST_MINUS and "x[" in parts[-1]
        if (kind, len(parts)) in _TEMPLATES:
            return f"({_TEMPLATES[kind, len(parts)].format(*parts)})"
        if kind in _JOINERS:
            joiner, when_empty = _JOINERS[kind]
            return f"({joiner.join(parts) or when_empty})"
        if kind == libsbml.AST_FUNCTION_PIECEWISE:
            pieces = zip(parts[::2], parts[1::2], strict=False)
            cases = "".join(f"{value} if {condition} else " for value, condition in pieces)
            return f"({cases}{parts[-1] if len(parts) % 2 else 'nan'})"
        raise Inexact(f"a formula uses {libsbml.formulaToL3String(node)}")

    def symbol(self, name: str) -> str:
        """What an id stands for in a formula: for most species, a concentration."""
        model = self._model
        if (rule := model.getAssignmentRuleByVariable(name)) is not None:
            return self.source(rule.getMath())
        if (reaction := model.getReaction(name)) is not None:
            return self.source(reaction.getKineticLaw().getMath())
        if name in self._state:
            stored = f"x[{self._state[name]}]"
        elif model.getElementBySId(name) is None:
            raise Inexact(f"a formula uses the unknown id {name!r}")
        else:
            if name not in self.constants:
                self.constants.append(name)
            stored = f"c[{self.constants.index(name)}]"
        volume = self.volume(name)
        return f"({stored} / {volume})" if volume else stored

    def volume(self, name: str) -> str | None:
        """What turns an id's value into an amount, if it is a concentration."""
        species = self._model.getSpecies(name)
        if species is None or species.getHasOnlySubstanceUnits():
            return None
        return self.symbol(species.getCompartment())

    def quantity(self, quantity: str) -> str:
        name = quantity.strip("[]")
        if name in self._state:
            amount = f"x[{self._state[name]}]"
        else:
            amount = f"{self.symbol(name)} * {self.volume(name) or 1.0}"
        if name == quantity:
            return amount
        return f"{amount} / {self.symbol(self._model.getSpecies(name).getCompartment())}"
