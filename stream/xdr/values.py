"""Any XDR value as plain Python values, or as XDR-JSON (SEP-51). docs/values.md describes both."""

import difflib
import functools
import json
from typing import Any

from headerlast.stream.errors import UsageError
from headerlast.stream.xdr.decoding import Decoder
from headerlast.stream.xdr.forms import check, node_of
from headerlast.stream.xdr.pack import ONE, ZERO, u32
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.schema import definitions
from headerlast.stream.xdr.scval import MAP, VEC, to_python


def decode_xdr(type_name: str, data: bytes | bytearray | memoryview) -> Any:
    """One XDR value as dicts, lists, strings, integers and bytes, in the shape of its XDR-JSON.

    Raises `DataError` unless `data` is exactly one value of the type, such as "TransactionEnvelope".
    """
    return decoder(type_name).value(data, 0, _size(data))


def xdr_to_json(type_name: str, data: bytes | bytearray | memoryview) -> str:
    """One XDR value as XDR-JSON, the text that SEP-51 defines. Raises as `decode_xdr` does."""
    text = decoder(type_name).json(data, 0, _size(data))
    # The reference package quotes these two only where they are part of another type.
    return text.strip('"') if type_name.lower() in ("int64", "uint64") else text


def scval_to_python(value: Any) -> Any:
    """A plain `SCVal`, such as `{"u32": 5}`, as the Python object that an event's data would be, such as `5`."""
    from stellar_sdk.xdr import SCVal

    parts, waiting = [], [value]
    try:
        while waiting:  # in place of recursion, since a contract may nest values deeper than Python goes
            match one := waiting.pop():
                case {"vec": list(items)}:
                    parts.append(u32(VEC) + ONE + u32(len(items)))
                    waiting += reversed(items)
                case {"map": list(entries)}:
                    parts.append(u32(MAP) + ONE + u32(len(entries)))
                    waiting += (entry[part] for entry in reversed(entries) for part in ("val", "key"))
                case {"vec": None} | {"map": None}:
                    parts.append(u32(VEC if "vec" in one else MAP) + ZERO)
                case _:
                    parts.append(SCVal.from_json(json.dumps(one, default=bytes.hex)).to_xdr_bytes())
    except Exception as error:  # the SDK raises several kinds, and some of its packer's
        raise UsageError(f"{one!r:.80} is not a plain SCVal: {error}") from None
    return to_python(b"".join(parts))


def _size(data: object) -> int:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise UsageError(
            f"XDR must be given as bytes, not as {type(data).__name__}",
            hint="For base64 text, pass base64.b64decode(text). For a stellar-sdk object, pass its to_xdr_bytes().",
        )
    return memoryview(data).nbytes


@functools.cache
def decoder(type_name: str) -> Decoder:
    """The decoder of a type. Case doesn't matter in its name, as the SDKs differ: `SCVal` is Rust's `ScVal`."""
    wanted = str(type_name).lower()
    # `Error` is a name that Rust's SDK can't use.
    names = {name.lower(): name for name in definitions()} | {"serror": "Error"}
    name = type_name if type_name in definitions() else names.get(wanted)
    if name is None:
        close = [names[match] for match in difflib.get_close_matches(wanted, names)]
        hint = f"Did you mean {' or '.join(close)}?" if close else "Types have names such as TransactionEnvelope."
        raise UsageError(f"{type_name!r:.80} is not an XDR type", hint=hint)
    return Decoder(node_of(name), functools.partial(check, Plan(name)))
