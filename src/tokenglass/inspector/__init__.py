"""The page in `web`, and its routes. They serve that page, and are no public interface."""
