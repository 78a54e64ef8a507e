"""A table of simulations, whose design is unknown, as a bank."""

import numpy as np
import pandas as pd

from retrodict.driver.banking.lots import BankError, column, coordinates_of, restated
from retrodict.problem.definition import Problem
from retrodict.problem.source import digest_value
from retrodict.store.bank import Deposit, Lot


def deposit_of_table(table: pd.DataFrame, problem: Problem, name: str) -> Deposit:
    """The columns are named as in `run.simulations`. A row with a gap in its summaries failed."""
    if problem.replicates > 1:
        raise BankError(name, "a table does not say which of its rows are replicates of one point.")
    if not table.columns.is_unique:
        raise BankError(
            name, f"it has two columns named {table.columns[table.columns.duplicated()][0]!r}."
        )
    table = table.dropna(how="all")
    columns = {str(header): table[header].to_numpy() for header in table.columns}
    as_parameters, as_summaries = (
        columns | {h.removeprefix(prefix): v for h, v in columns.items() if h.startswith(prefix)}
        for prefix in ("parameter:", "summary:")
    )
    prior = problem.joint_prior
    for parameter in prior.parameters:
        if parameter.name in problem.target.names and f"summary:{parameter.name}" not in columns:
            raise BankError(
                name,
                f"{parameter.name!r} is both a parameter and a summary, so the summary's column "
                f"must be named 'summary:{parameter.name}'.",
            )
    summaries = np.column_stack([column(as_summaries, h, name) for h in problem.target.names])
    summaries[~np.isfinite(summaries).all(axis=1)] = np.nan
    z = coordinates_of(as_parameters, prior, name)
    lot = Lot(
        z=z, parameters=as_parameters, summaries=summaries, proposal=None, prior={}, discarded=0
    )
    identity = digest_value(summaries.astype(np.float32))
    return Deposit(name, identity, [restated(lot, prior, name)])
