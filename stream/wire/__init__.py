"""The wire format: records, how they are cut from bytes, and the order in which they may come."""
