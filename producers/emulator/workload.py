"""What a workload gives the chain for each ledger."""

from abc import ABC, abstractmethod
from random import Random

from msgspec import Struct

from headerlast.producers.emulator.transactions import Draft
from headerlast.stream.wire.records import Upgrade


class Usage(Struct, frozen=True, gc=False):
    """A reading that a built-in meter should find: the truth that rollups are compared with."""

    meter: str
    contract: bytes
    device: bytes
    timestamp: int
    units: int


class Content(Struct):
    drafts: list[Draft] = []
    usage: list[Usage] = []
    upgrades: list[Upgrade] = []
    evicted: list[bytes] = []


class Workload(ABC):
    @abstractmethod
    def fill(self, ledger: int, close_time: int, random: Random) -> Content:
        """The content of the next ledger. It may depend on earlier calls and on `random`, and nothing else."""
