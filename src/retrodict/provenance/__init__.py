"""Whether this is still the same problem: in a resumed run, in a bank and in a worker."""
