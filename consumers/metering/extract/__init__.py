"""From a batch to its readings. This needs no store, so any thread or machine can do it."""
