"""From buckets and raw readings to answers."""
