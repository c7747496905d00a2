"""Small files that claim, or expand to, more than the limits allow."""

import gzip
import resource
import struct

from msgspec.structs import replace

from headerlast.stream import Network, Open, Unknown
from headerlast.stream.compression import zstd
from headerlast.stream.xdr.pack import ONE, ZERO, opaque, u32
from tests.support.building import emulated, encode, txs
from tests.support.lakes import lcms_of
from tests.support.processes import cli

MIB = 1 << 20
LEDGER = emulated(1, txs=1)[0]
HEAD = encode([LEDGER[:1]])
LCM = lcms_of([LEDGER])[2]
# An LCM up to where it counts its tx set's phases.
LCM_HEAD = LCM[: 20 + 32 + len(LEDGER[-1].header.xdr) + 4 + 4 + 32]


def endless(head, filler, size=64 << 30):
    block = filler * max(64 * MIB // len(filler), 1)
    return zstd.compress(head) + zstd.compress(block, 1) * (size // len(block))


def deep():
    (tx,) = txs(LEDGER)
    value = (u32(16) + ONE + ONE) * 100_000 + ONE
    return HEAD + replace(tx, meta=u32(3) + ZERO * 4 + ONE + ZERO + ZERO + value + ZERO).encode()


CASES = {
    "a record of 4 GiB": (lambda: HEAD + u32(1) + u32(2**32 - 4), "limit of 64 MiB"),
    "4 billion transactions": (
        lambda: encode([[Open(2, bytes(32), 0, 25, 2**32 - 1)]]),
        "limit of 1,000,000",
    ),
    "4 billion evicted keys": (
        lambda: encode([LEDGER[:-1]]) + u32(3) + opaque(ZERO + u32(2**32 - 1)),
        "cut short",
    ),
    "16 million tx set positions": (
        lambda: zstd.compress(
            encode([LEDGER[:2]]) + u32(5) + opaque(ZERO * 2 + u32(16_000_000) + bytes(64_000_000)), 1
        ),
        "limit of 1,000,000",
    ),
    "8 million tx set phases": (
        lambda: zstd.compress(
            encode([LEDGER[:2]]) + u32(5) + opaque(ZERO + ONE + u32(8_000_000) + bytes(64_000_000)), 1
        ),
        "groups",
    ),
    "nesting 100,000 deep": (deep, "nesting is past the limit"),
    "a marked LCM of 2 GiB": (lambda: u32(2**32 - 1) + LCM, "limit of 256 MiB"),
    "a batch of 4 billion ledgers": (lambda: struct.pack(">3I", 2, 2**32 - 1, 2**32 - 2) + LCM, "cut short"),
    "a ledger without end": (lambda: endless(HEAD, Unknown(9, bytes(MIB)).encode()), "limit of 1 GiB"),
    "tiny records without end": (lambda: endless(HEAD, Unknown(9, b"").encode()), "without ledger data"),
    "NETWORK without end": (lambda: endless(b"", Network("n").encode()), "without ledger data"),
    "an LCM without end": (lambda: endless(LCM_HEAD + u32(2**32 - 1), ZERO), "limit of 256 MiB"),
    "fragments without end": (lambda: endless(u32(0x80000000 | len(LCM)) + LCM, ZERO), "limit of 256 MiB"),
    "zeros without end, zstd": (lambda: endless(b"", ZERO), "stated ledger hash"),
    "zeros without end, gzip": (lambda: gzip.compress(bytes(16 * MIB)) * 256, "stated ledger hash"),
    "a base64 line without end": (lambda: endless(b"", b"AAAA"), "over the limit"),
    "blank lines without end": (lambda: endless(b"", b"\r\n"), "over the limit"),
    "JSON without end": (lambda: endless(b'{"a": "', b"a"), "over the limit"),
}


def refuse(path):
    """What `ingest` says of a file, with 1 GiB of address space."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    return cli("ingest", path, "--db", f"{path}.db", "--workers", 2, preexec_fn=cap, expect=3).stderr
