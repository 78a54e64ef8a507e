"""What a run gives: `Run`, `Posterior` and the verdict, all readable without the user's code."""
