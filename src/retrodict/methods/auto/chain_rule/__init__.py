"""The likelihood of a long output, as a product of one conditional density for each value."""
