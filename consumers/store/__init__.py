"""A store as a whole: its one writer, and `Store` for its readers."""
