"""Making tokenizers and models."""
