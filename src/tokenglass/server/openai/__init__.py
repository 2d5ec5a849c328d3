"""OpenAI's API on a local model."""
