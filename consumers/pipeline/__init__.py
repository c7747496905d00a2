"""Takes a source's records through the checks and on to whatever consumes them."""
