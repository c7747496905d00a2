"""XDR without decoding: a table of types, and a compiled walker that checks bytes against it."""
