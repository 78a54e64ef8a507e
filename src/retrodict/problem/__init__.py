"""What is being calibrated: priors, summaries, distances and the `Problem` that joins them."""
