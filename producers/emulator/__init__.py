"""A stand-in for a stellar-core that writes the record stream."""
