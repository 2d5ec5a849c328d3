"""What every folder needs: errors, notices, paths, validation, files and SQLite."""
