"""The default method on raw data with exact posteriors, and the truth of its verdict."""
