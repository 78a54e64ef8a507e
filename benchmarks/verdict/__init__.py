"""How often the verdict is right, what it costs, and the coverage check on a known answer."""
