"""The APIs. Each parses its requests into one form, and words its responses, streams and errors."""
