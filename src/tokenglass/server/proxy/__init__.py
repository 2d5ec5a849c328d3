"""Passing /v1 on to another endpoint, and recording it."""
