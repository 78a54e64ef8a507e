"""Taking a run from a call to its end: resuming, stepping, recording and showing progress."""
