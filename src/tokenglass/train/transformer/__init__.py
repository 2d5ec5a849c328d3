"""Training a transformer with torch."""
