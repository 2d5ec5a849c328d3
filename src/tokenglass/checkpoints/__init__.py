"""A hub name, folder or file to config, tensors, tokenizer and their hashes."""
