"""The `retrodict` command and its problem files."""
