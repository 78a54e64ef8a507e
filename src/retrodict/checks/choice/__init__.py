"""Model choice."""
