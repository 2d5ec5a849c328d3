"""Passing requests on to another endpoint, and recording it."""
