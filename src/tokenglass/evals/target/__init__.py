"""A Python function as what is evaluated. It runs in worker processes, and its requests go to a private server."""
