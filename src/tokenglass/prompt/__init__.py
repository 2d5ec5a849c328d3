"""What the application sends: a request becomes a prompt whose every part is named."""
