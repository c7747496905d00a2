"""XDR's primitives, for the few values that are written by hand."""

import struct
from collections.abc import Sequence

u32 = struct.Struct(">I").pack
i32 = struct.Struct(">i").pack
u64 = struct.Struct(">Q").pack
i64 = struct.Struct(">q").pack
ZERO = u32(0)
ONE = u32(1)


def opaque(data: bytes) -> bytes:
    return u32(len(data)) + data + bytes(-len(data) % 4)


def array(items: Sequence[bytes]) -> bytes:
    return u32(len(items)) + b"".join(items)


def optional_i64(value: int | None) -> bytes:
    return ZERO if value is None else ONE + i64(value)


def read_u32(data: bytes, at: int = 0) -> int:
    return int.from_bytes(data[at : at + 4])


def read_opaque(data: bytes, at: int = 0) -> bytes:
    return data[at + 4 : at + 4 + read_u32(data, at)]


def read_optional_i64(data: bytes, at: int = 0) -> int | None:
    return int.from_bytes(data[at + 4 : at + 12], signed=True) if data[at + 3] else None
