"""SBML models as simulators."""
