"""From a JSON schema to a grammar: `standard` form, then `shapes`, then `rules`."""
