"""Tables from the files that people keep them in, and from what programs print."""
