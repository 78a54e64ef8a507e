"""Small SBML files for tests."""

import libsbml
import numpy as np


def drug_model(edit=None, law="k * Drug * V"):
    """First-order elimination from a volume of 2, at a concentration of 5 to begin with."""
    document = libsbml.SBMLDocument(3, 1)
    model = document.createModel()
    build(model.createCompartment(), Id="V", Size=2, Constant=True)
    build(
        model.createSpecies(),
        Id="Drug",
        Name="aspirin",
        Compartment="V",
        InitialConcentration=5,
        HasOnlySubstanceUnits=False,
        BoundaryCondition=False,
        Constant=False,
    )
    build(model.createParameter(), Id="half_life", Value=1, Constant=True)
    build(model.createParameter(), Id="k", Constant=True)
    build(model.createInitialAssignment(), Symbol="k", Math="ln(2) / half_life")
    build(model.createParameter(), Id="effect", Constant=False)
    build(model.createAssignmentRule(), Variable="effect", Math="3 * Drug")
    reaction = build(model.createReaction(), Id="out", Reversible=False, Fast=False)
    build(reaction.createReactant(), Species="Drug", Stoichiometry=1, Constant=True)
    build(reaction.createKineticLaw(), Math=law)
    if edit:
        edit(model)
    libsbml.writeSBMLToFile(document, "drug.xml")
    return "drug.xml"


def build(element, **attributes):
    for name, value in attributes.items():
        getattr(element, f"set{name}")(libsbml.parseL3Formula(value) if name == "Math" else value)
    return element


def add_event(model, trigger, variable="Drug", value="0", initial_value=False):
    event = build(model.createEvent(), UseValuesFromTriggerTime=True)
    build(event.createTrigger(), Math=trigger, InitialValue=initial_value, Persistent=True)
    build(event.createEventAssignment(), Variable=variable, Math=value)
    return event


def simulate(model, **params):
    return model(params, np.random.default_rng(1))
