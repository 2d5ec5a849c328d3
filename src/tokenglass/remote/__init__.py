"""Another endpoint as a source of observed runs."""
