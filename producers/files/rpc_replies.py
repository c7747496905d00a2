"""The parts of Stellar RPC's replies that are read."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from headerlast.stream import limits
from headerlast.stream.errors import DataError
from headerlast.stream.lcm.from_lcm import Lcm


class Failure(Struct):
    code: int | str = 0
    message: str = ""


class Reply(Struct):
    result: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    error: Failure | str | None = None


class NetworkInfo(Struct):
    passphrase: str


class LatestLedger(Struct):
    sequence: int


class Health(Struct, rename="camel"):
    oldest_ledger: int
    latest_ledger: int


class LedgerInfo(Struct, rename="camel"):
    metadata_xdr: bytes  # base64 on the wire


class LedgerPage(Struct, rename="camel"):
    ledgers: list[LedgerInfo] | None
    cursor: str = ""
    oldest_ledger: int = 0
    latest_ledger: int = 0

    def lcms(self) -> Iterator[Lcm]:
        for ledger in self.ledgers or ():
            if len(ledger.metadata_xdr) > limits.MAX_LCM_BYTES:
                raise DataError("an LCM in the reply is over the limit of 256 MiB")
            yield Lcm(ledger.metadata_xdr, 0)
