"""XDR-JSON against the reference package, and plain values against XDR-JSON."""

import base64
import gzip
import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from headerlast.stream.compression import zstd
from headerlast.stream.xdr.pack import i32, opaque, read_u32
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.schema import Choice, Enumeration, definitions
from headerlast.stream.xdr.values import decode_xdr, xdr_to_json
from tests.conftest import missing
from tests.support.xdr_values import generate


def ask(*arguments, lines=()):
    package = Path(os.environ.get("HEADERLAST_NODE_MODULES", ""), "@stellar/stellar-xdr-json")
    if not (shutil.which("node") and package.is_dir()):
        missing("there is no @stellar/stellar-xdr-json: set HEADERLAST_NODE_MODULES")
    command = ["node", Path(__file__).with_name("reference.mjs"), *arguments]
    return subprocess.check_output(command, input="\n".join(lines), text=True).split("\n")


def reference(values):
    """The JSON of each type and value, or None where the package refuses it."""
    answers = ask(lines=(f"{name} {base64.b64encode(data).decode()}" for name, data in values))
    return [None if text.startswith("!") else text.replace('"type_":', '"type":') for text in answers]


def agrees(plain, parsed):
    """Whether a plain value is the parsed JSON, but for its integers and opaque data."""
    match plain:
        case dict():
            return list(plain) == list(parsed) and all(map(agrees, plain.values(), parsed.values()))
        case list():
            return len(plain) == len(parsed) and all(map(agrees, plain, parsed))
        case bytes():
            return parsed in (plain.hex(), list(plain))
        case bool() | None:
            return plain is parsed
        case int():
            return str(plain) == str(parsed)
    return plain == parsed


def compare(values, answers):
    for (name, data), expected in zip(values, answers, strict=True):
        text = xdr_to_json(name, data)
        same = text == expected  # apart, as pytest would take minutes to show how megabytes differ
        assert same, f"{name} {data[:400].hex()}: {text[:2000]} is not {str(expected)[:2000]}"
        assert agrees(decode_xdr(name, data), json.loads(text)), name


def test_generated_values_of_every_type_and_arm():
    ours = {name.lower(): kind for name, kind in definitions().items()} | {"serror": definitions()["Error"]}
    types, rng = {name: ours[name.lower()] for name in ask("types")}, random.Random(51)
    assert len(types) >= 471
    # stellar-sdk's protocol is newer than the package's.
    members = [(n, value) for n, kind in types.items() if isinstance(kind, Enumeration) for value, *_ in kind.arms]
    answers = reference([(name, i32(value)) for name, value in members])
    newer = {(types[name].label, value) for (name, value), text in zip(members, answers) if text is None}
    assert len(newer) < 20
    values = [(name, generate(kind, rng, 0, newer)) for name, kind in types.items() for _ in range(12)]
    values += [
        (name, i32(value) + generate(arm, rng, 0, newer))
        for name, kind in types.items()
        if isinstance(kind, Choice)
        for value, _, arm in kind.arms
        if (kind.label, value) not in newer
    ]
    values += [("ScString", i32(256) + bytes(range(256)))]
    values += [("SignerKey", i32(3) + bytes(32) + opaque(rng.randbytes(size))) for size in range(65)]
    compare(values, reference(values))


def values_in(path):
    """The LCMs or the batch in a real file."""
    data = path.read_bytes()
    unpack = {".gz": gzip.decompress, ".zst": zstd.decompress, ".zstd": zstd.decompress, ".base64": base64.b64decode}
    data, at = unpack.get(path.suffix, bytes)(data), 0
    if not data[0] & 0x80:
        yield "LedgerCloseMeta" if read_u32(data) < 3 else "LedgerCloseMetaBatch", data
    while at < len(data) and data[0] & 0x80:
        size = read_u32(data, at) & 0x7FFFFFFF
        yield "LedgerCloseMeta", data[at + 4 : at + 4 + size]
        at += 4 + size


@pytest.mark.parametrize(
    "folder",
    [
        "testnet",
        "history",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("pubnet", "spliced", "apply-load")),
    ],
)
def test_real_ledgers(ledgers, folder):
    values = [value for path in sorted((ledgers / folder).iterdir()) for value in values_in(path)]
    values = values[:3] if folder == "apply-load" else values  # its ledgers are large, and much alike
    compare(values, reference(values))


@pytest.mark.slow
def test_cores_test_ledgers_as_far_as_the_package_knows_their_protocol(ledgers):
    lcms = [data for path in sorted((ledgers / "core-tests").iterdir()) for _, data in values_in(path)]
    parts = Plan("LedgerCloseMeta", "v2.txSet", "v2.txProcessing.*", "v2.upgradesProcessing.*", "v2.evictedKeys.*")
    names = "GeneralizedTransactionSet", "TransactionResultMetaV1", "UpgradeEntryMeta", "LedgerKey"
    values = [(name, part) for data in lcms for name, column in zip(names, parts.parts(data)) for part in column]
    known = [(value, text) for value, text in zip(values, reference(values)) if text]
    assert len(known) > 0.95 * len(values) > 1000
    compare(*zip(*known))
