"""The store of runs: one SQLite file."""

from tokenglass.runs.store.store import Store as Store
