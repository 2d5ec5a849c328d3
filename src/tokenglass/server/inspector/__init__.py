"""The data behind the page in `server/web`. Its routes serve that page, and are no public interface."""
