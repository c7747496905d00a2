"""The ledger that `read`, `follow`, a consumer and a store are all given, and its token.

A token is a reader's position as a short text, which users keep in their own database. It holds what is needed to check
the ledgers that come after it, and a checksum, so that a token which was cut or changed is never taken for another
ledger's. The sequence stands first, in decimal, for people to read.
"""

import base64
import copy
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from headerlast.stream.errors import UsageError
from headerlast.stream.ledger.chain import Position
from headerlast.stream.ledger.columns import network_id
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.tables.builder import Job
from headerlast.stream.tables.cells import Cells
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.tables.methods import Contents, Part
from headerlast.stream.tables.table import Column, Table
from headerlast.stream.tables.transactions import Transaction, TxBatch, transactions
from headerlast.stream.wire.header import Tip
from headerlast.stream.wire.records import Close, Eviction, Trailer, Upgrade

# The close time, the protocol, the ledger's hash, and the start of the network's id.
_FIELDS = struct.Struct(">QI32s6s")
_FORM = re.compile(r"([0-9]{1,10})-([A-Za-z0-9_-]{72})")


class Ledger(Contents):
    """A ledger that has closed and passed its checks, with all that it holds. Iterate over it for each `Transaction`.

    `close_time` is in Unix seconds, `network` is the passphrase, and `transactions` is their number.
    `unproven_transactions` of them have events that core rewrote after hashing them. `proven_transfers` and
    `unproven_transfers` count its transfers other than fees. `tx_set_checked` is false if the stream had no TX_SET,
    which leaves signatures and base fees unchecked. `received` is when its CLOSE was read, by `time.monotonic`.
    """

    def __init__(
        self,
        network: str,
        close: Close,
        transactions: int,
        batches: Sequence[TxBatch] | None,
        trailers: Sequence[Trailer] = (),
        *,
        unproven_transactions: int = 0,
        proven_transfers: int = 0,
        unproven_transfers: int = 0,
        tx_set_checked: bool = False,
        received: float = 0,
    ) -> None:
        """`batches` is None in a run where nothing reads contents, so that each batch can be freed once it is used."""
        self.network, self.close, self.transactions = network, close, transactions
        self.header = header = close.header
        self.sequence, self.hash, self.close_time = header.sequence, header.hash, header.close_time
        self.unproven_transactions, self.tx_set_checked, self.received = unproven_transactions, tx_set_checked, received
        self.proven_transfers, self.unproven_transfers = proven_transfers, unproven_transfers
        self._batches = None if batches is None else [(batch.columns, range(len(batch))) for batch in batches]
        self._trailers = () if batches is None else tuple(trailers)

    def without_contents(self) -> "Ledger":
        """A copy that is small enough to send to another process."""
        small = copy.copy(self)
        vars(small).update(_batches=None, _trailers=())
        return small

    def __repr__(self) -> str:
        return f"<Ledger {self.sequence} with {len(self)} transactions>"

    def __len__(self) -> int:
        return self.transactions

    def __bool__(self) -> bool:
        """True even without transactions, so that `if ledger:` tells a ledger from None."""
        return True

    def __iter__(self) -> Iterator[Transaction]:
        return chain.from_iterable(transactions(columns) for columns, _ in self._parts())

    def _parts(self) -> Sequence[Part]:
        if self._batches is None:
            raise UsageError(
                f"the contents of ledger {self.sequence} were not kept, since only a store took it",
                hint="Pass a Consumer in `consumers=`, and read them in its `commit`.",
            )
        return self._batches

    def cells(self, table: Table, wanted: RowFilter, columns: Iterable[Column] = ()) -> Cells:
        if table.job is None:  # the table `ledgers`
            header, cells = self.header, Cells(self.network, fields := [column.field for column in table.columns])
            values = (
                self.sequence,
                self.close_time,
                self.hash,
                header.previous_hash,
                header.version,
                len(self),
                header.xdr,
            )
            cells.add_row(dict(zip(fields, values)))
            return cells
        builder = wanted.build(table, columns, self.network, self._parts(), whole=True)
        for record in self._trailers if table.job is Job.CHANGES else ():
            if isinstance(record, Upgrade):
                builder.add_upgrade(self.sequence, self.close_time, record.changes)
            for key in record.keys if wanted.evictions and isinstance(record, Eviction) else ():
                builder.add_eviction(self.sequence, self.close_time, key)
        return wanted.apply(table, builder)

    @property
    def token(self) -> str:
        """A short ASCII text. Store it with what you took from this ledger, and pass it as `after` to go on."""
        return token_of(self.network, self.header)


def _spelled(tip: Tip, network: bytes) -> str:
    fields = _FIELDS.pack(tip.close_time, tip.version, tip.hash, network)
    checksum = zlib.crc32(b"%d" % tip.sequence + fields).to_bytes(4)
    return f"{tip.sequence}-{base64.urlsafe_b64encode(fields + checksum).decode()}"


def token_of(network: str, tip: Tip) -> str:
    return _spelled(tip, network_id(network))


def parse_token(text: str) -> Position:
    """The position names its network only if that is a well-known one.

    White space around the token is ignored, since files and CHAR columns add some.
    """
    if isinstance(text, str) and (match := _FORM.fullmatch(text.strip())):
        close_time, version, ledger_hash, network = _FIELDS.unpack_from(base64.urlsafe_b64decode(match[2]))
        tip = Tip(int(match[1]), ledger_hash, close_time, version)
        if _spelled(tip, network) == match[0]:
            return Position(
                next((one for one in PASSPHRASES.values() if network_id(one).startswith(network)), None), tip
            )
    raise UsageError(
        f"{text!r:.100} is not a ledger's token, or is damaged",
        hint="Pass the text of `ledger.token` as it was given. It has up to 83 characters.",
    )
