"""The record of a run and its file format. Nothing here loads a kernel."""
