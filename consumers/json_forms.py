"""Results as JSON, the same on the command line and in the read API.

Hashes are lower-case hex and times ISO 8601. Amounts are strings, since an i128 does not fit a JSON number.
"""

import base64
from datetime import datetime
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, astuple

from headerlast.consumers.archive.history import id_of
from headerlast.consumers.metering.query.volume import Volume
from headerlast.consumers.text_forms import failure
from headerlast.stream.tables.transactions import Transaction
from headerlast.stream.tables.transfers import Transfer
from headerlast.stream.times import format_time

_RENAMED = {"start": "from", "end": "to"}
_VOLUME_NAMES = [_RENAMED.get(name, name) for name in Volume.__struct_fields__]
_WIDE = "amount", "muxed_id", "sequence", "memo"


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, datetime):
        return format_time(value)
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if name in ("units", "last_units") and value is not None else value


def _volume(volume: Volume) -> dict[str, Any]:
    """Only the fields that need it are converted, since there may be millions."""
    times = {"from": format_time(volume.start), "to": format_time(volume.end)}
    others = {"total": _plain("total", volume.total), "units": str(volume.units), "flags": list(volume.flags)}
    return dict(zip(_VOLUME_NAMES, astuple(volume)), **times, **others, complete=volume.complete)


def row_json(row: Transfer | Transaction) -> dict[str, Any]:
    """A row of an account's history. Amounts, ids and sequence numbers are strings, as in XDR-JSON."""
    found = {"id": id_of(row)} | {name: _plain(name, getattr(row, name)) for name in row.__dataclass_fields__}
    wide = {name: str(found[name]) for name in _WIDE if found.get(name) is not None}
    if isinstance(row, Transaction):
        found["error"] = failure(row)
    return found | wide | {"close_time": format_time(row.close_time)}


def to_json(result: Struct) -> dict[str, Any]:
    if isinstance(result, Volume):
        return _volume(result)
    return {_RENAMED.get(name, name): _plain(name, value) for name, value in asdict(result).items()}
