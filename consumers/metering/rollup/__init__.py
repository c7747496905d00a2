"""From readings to the store's buckets, and the pruning of what has expired."""
