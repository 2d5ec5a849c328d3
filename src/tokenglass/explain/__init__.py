"""Computing a run again: replay, branch and why."""
