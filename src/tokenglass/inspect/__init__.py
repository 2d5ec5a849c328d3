"""Looking at runs and models: show, next, score, beam, tokens and inside."""
