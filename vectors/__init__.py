"""Test vectors for the record stream. docs/format.md says how to use them."""
