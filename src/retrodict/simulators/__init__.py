"""Making programs and models look like a function of the parameters and a Generator."""
