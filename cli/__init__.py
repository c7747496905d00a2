"""The `headerlast` command."""

from headerlast.cli.program import main

__all__ = ["main"]
