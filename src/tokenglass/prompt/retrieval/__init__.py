"""Choosing the passages and notes that go with a question."""
