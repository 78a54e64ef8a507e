"""The format of a run's folder. docs/format.md describes it."""
