"""Whatever yields records: files, pipes, sockets, lakes, RPC servers and the core emulator."""

from headerlast.producers.emulator.source import Emulator
from headerlast.producers.pacing import CoreTiming, Paced
from headerlast.producers.publishing import publish
from headerlast.producers.sources import open_source

__all__ = ["CoreTiming", "Emulator", "Paced", "open_source", "publish"]
