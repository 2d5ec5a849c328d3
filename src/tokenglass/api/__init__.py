"""The library: context, engine and record joined."""
