"""Ids to logits, behind the small protocol in `network`."""
