"""Reading a model from a GGUF file."""
