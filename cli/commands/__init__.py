"""The commands. Each is a few lines over a library call."""
