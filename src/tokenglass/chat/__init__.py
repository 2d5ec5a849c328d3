"""Conversations, notes, the tool loop and the bill."""
