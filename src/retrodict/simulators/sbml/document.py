"""Reading an SBML file, and rewriting it so that doses and parameters are part of the model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import libsbml

from retrodict.errors import ProblemError, listing, number_within, suggestion
from retrodict.simulators.schedule import Dose

_PRIOR = "The prior"
_REWRITES = ("expandFunctionDefinitions", "promoteLocalParameters")
# A dose comes this much early, so that rounding never puts it after a record at the same time.
_A_HAIR_EARLY = 1 - 1e-11


class Document:
    """A Level 3 model without local parameters or function definitions.

    A *quantity* is the id of a parameter or compartment, `X` for the amount of a species, or
    `[X]` for its concentration.
    """

    def __init__(self, text: str) -> None:
        self._document = libsbml.readSBMLFromString(text)
        self.model = self._document.getModel()

    @classmethod
    def read(cls, path: Path) -> "Document":
        if not path.is_file():
            raise ProblemError(f"There is no SBML file at {path}.")
        document = libsbml.readSBMLFromFile(str(path))
        errors = [document.getError(i) for i in range(document.getNumErrors())]
        grave = [e for e in errors if e.getSeverity() >= libsbml.LIBSBML_SEV_ERROR]
        if grave or document.getModel() is None:
            reason = f"line {grave[0].getLine()}: {grave[0].getMessage()}" if grave else "no model"
            raise ProblemError(f"{path} is not valid SBML: {' '.join(reason.split())}")
        if unsupported := list(_beyond_any_integrator(document)):
            raise ProblemError(f"{path} cannot be simulated: it has {listing(unsupported, 3)}.")
        is_rewritten = document.getLevel() == 3 or document.setLevelAndVersion(3, 1, False)
        for rewrite in _REWRITES:
            properties = libsbml.ConversionProperties()
            properties.addOption(rewrite, True)
            is_rewritten &= document.convert(properties) == libsbml.LIBSBML_OPERATION_SUCCESS
        if not is_rewritten:
            log = " ".join(document.getErrorLog().toString().split())
            raise ProblemError(f"{path} is not a consistent SBML model: {log:.600}")
        return cls(libsbml.writeSBMLToString(document))

    @property
    def text(self) -> str:
        return str(libsbml.writeSBMLToString(self._document))

    @property
    def quantities(self) -> list[str]:
        model = self.model
        elements = (*model.getListOfParameters(), *model.getListOfCompartments())
        species = [one.getId() for one in model.getListOfSpecies()]
        return [*species, *(f"[{one}]" for one in species), *(one.getId() for one in elements)]

    def element(self, quantity: Any, where: str) -> Any:
        if quantity not in self.quantities:
            # Files often have ids such as `species_3`, and the familiar word as a name.
            named = (self.model.getElementBySId(q.strip("[]")) for q in self.quantities)
            own = next((one.getId() for one in named if one.getName() == quantity), None)
            hint = f" Its id is {own!r}." if own else suggestion(quantity, self.quantities)
            if where == _PRIOR:
                hint += " If it is not meant for the model, list it in `ignore`."
            raise ProblemError(f"{where} names {quantity!r}, which is no id in the model.{hint}")
        return self.model.getElementBySId(quantity.strip("[]"))

    def add_doses(self, doses: Sequence[Dose]) -> None:
        """As events. An amount that names nothing in the model becomes a parameter of it."""
        for time, target, amount in doses:
            element = self._settable(target, "doses")
            element.setConstant(False)
            if not isinstance(amount, str):
                amount = repr(number_within(f"The dose of {target}", amount, -1e300, 1e300))
            elif amount in self.quantities:
                if self.model.getParameter(amount) is None:
                    raise ProblemError(f"The dose {amount!r} must be a number or a parameter.")
            else:
                self._add_parameter(amount)
            event = self.model.createEvent()
            event.setUseValuesFromTriggerTime(False)
            trigger = event.createTrigger()
            trigger.setInitialValue(False)
            trigger.setPersistent(True)
            trigger.setMath(libsbml.parseL3Formula(f"time >= {time * _A_HAIR_EARLY!r}"))
            assignment = event.createEventAssignment()
            assignment.setVariable(element.getId())
            assignment.setMath(self._math(f"{element.getId()} + {self._own(target, amount)}"))

    def add_inputs(self, quantities: Sequence[str]) -> list[str]:
        """Start each quantity from a new parameter, and give their ids.

        On a reset, libroadrunner works out the initial assignments again but not the amount behind
        an initial concentration, so every species is given an initial assignment.
        """
        model, inputs = self.model, list[str]()
        for quantity in quantities:
            if f"[{quantity}]" in quantities:
                raise ProblemError(f"The prior sets both {quantity} and [{quantity}]: choose one.")
            self._settable(quantity, _PRIOR)
            inputs.append(f"retrodict_input_{len(inputs)}")
            self._add_parameter(inputs[-1]).setValue(1.0)
            self._start_at(quantity, inputs[-1])
        for compartment in filter(self._lacks_formula, model.getListOfCompartments()):
            if not compartment.isSetSize():
                compartment.setSize(1.0)
        for species in filter(self._lacks_formula, model.getListOfSpecies()):
            if species.isSetInitialAmount():
                self._start_at(species.getId(), repr(species.getInitialAmount()))
            elif species.isSetInitialConcentration():
                self._start_at(f"[{species.getId()}]", repr(species.getInitialConcentration()))
        unset = (*model.getListOfSpecies(), *(p for p in model.parameters if not p.isSetValue()))
        if missing := [one.getId() for one in unset if self._lacks_formula(one)]:
            raise ProblemError(f"Neither the model nor the prior gives {listing(missing)} a value.")
        return inputs

    def _settable(self, quantity: str, where: str) -> Any:
        element = self.element(quantity, where)
        if self.model.getAssignmentRuleByVariable(element.getId()) is not None:
            raise ProblemError(
                f"{where} names {quantity!r}, which the model computes by a rule at all times. "
                "Name the parameters in that rule instead."
            )
        return element

    def _lacks_formula(self, element: Any) -> bool:
        rule = self.model.getAssignmentRuleByVariable(element.getId())
        return rule is None and self.model.getInitialAssignment(element.getId()) is None

    def _start_at(self, quantity: str, formula: str) -> None:
        symbol = quantity.strip("[]")
        assignment = self.model.getInitialAssignment(symbol)
        if assignment is None:
            assignment = self.model.createInitialAssignment()
            assignment.setSymbol(symbol)
        assignment.setMath(self._math(self._own(quantity, formula)))

    def _own(self, quantity: str, formula: str) -> str:
        """A value of a quantity, in the unit that its id stands for in the model's formulas."""
        species = self.model.getSpecies(quantity.strip("[]"))
        is_amount = not quantity.startswith("[")
        if species is None or species.getHasOnlySubstanceUnits() == is_amount:
            return f"({formula})"
        return f"({formula}) {'/' if is_amount else '*'} {species.getCompartment()}"

    def _add_parameter(self, name: str) -> Any:
        is_taken = self.model.getElementBySId(name) is not None
        if is_taken or not libsbml.SyntaxChecker.isValidSBMLSId(name):
            raise ProblemError(f"{name!r} cannot be the name of a new parameter of the model.")
        parameter = self.model.createParameter()
        parameter.setId(name)
        parameter.setConstant(True)
        return parameter

    def _math(self, formula: str) -> Any:
        return libsbml.parseL3FormulaWithModel(formula, self.model)


def _beyond_any_integrator(document: Any) -> Iterator[str]:
    model, namespaces = document.getModel(), document.getNamespaces()
    for i in range(namespaces.getLength() if document.getLevel() == 3 else 0):
        # Level 3 Version 2 lists its own mathematics as a package without a prefix.
        if namespaces.getPrefix(i) and document.getPackageRequired(namespaces.getURI(i)):
            yield f"the package {namespaces.getPrefix(i)!r} (export it as flat, core SBML)"
    if any(rule.isAlgebraic() for rule in model.getListOfRules()):
        yield "an algebraic rule"
    for reaction in model.getListOfReactions():
        if reaction.isSetFast() and reaction.getFast():
            yield f"the fast reaction {reaction.getId()!r}"
        if not reaction.isSetKineticLaw() or not reaction.getKineticLaw().isSetMath():
            yield f"no kinetic law for {reaction.getId()!r}"
    if "http://www.sbml.org/sbml/symbols/delay" in libsbml.writeSBMLToString(document):
        yield "a delay in a formula"
