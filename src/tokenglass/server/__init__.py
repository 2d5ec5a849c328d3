"""The HTTP door: the OpenAI API and the inspector."""
