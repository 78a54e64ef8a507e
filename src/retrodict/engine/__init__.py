"""Running batches of points: seeds, the budget, workers, failures and the journal."""
