"""The read API and the metrics. These need the `serve` extra."""
