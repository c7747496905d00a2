"""Sends a source to a file, a pipe or a socket."""
