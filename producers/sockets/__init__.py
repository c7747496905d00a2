"""The broadcast server, and its subscribers."""
