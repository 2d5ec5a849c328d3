"""Looking at runs and models, and asking why. Modules load the engine when they need it, not on import."""
