"""The workings of `why`: what changed, the experiments, and the verdict."""
