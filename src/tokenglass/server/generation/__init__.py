"""Answering a request, whichever API it came by: its fields in one form, its plan, and neutral events."""
