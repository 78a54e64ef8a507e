"""Drawing with matplotlib: arrays in, panels out. Checks and reports both draw with it."""
