"""The record of a run, its file format and the store. Nothing here loads a kernel."""
