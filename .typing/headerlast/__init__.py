"""Stream Stellar ledgers with the header last. The API is in `headerlast.stream`, `.producers` and `.consumers`."""

__version__ = "0.2.0"
