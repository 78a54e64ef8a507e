"""The algorithms: mathematics only, with no files, processes or printing."""
