"""OpenAI's chat completions, completions, embeddings and models, and the routes that show a prompt."""
