"""With a stellar-sdk that knows more than headerlast does."""

import importlib
import os
import pkgutil
import subprocess
from pathlib import Path

import pytest
import stellar_sdk
from msgspec.structs import astuple

import headerlast.consumers
import headerlast.stream
from headerlast.consumers import Store
from headerlast.stream import DataError, Framer, Legacy, Tx
from headerlast.stream.lcm.from_lcm import sections
from headerlast.stream.xdr import coverage, plan
from headerlast.stream.xdr.pack import i32, u32
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.schema import VOID, Choice, Fields, Union, definitions
from tests.support.building import NETWORK, emulated, encode
from tests.support.lakes import lcms_of
from tests.support.processes import COMMAND


def resolved(kind):
    return resolved(definitions()[kind]) if isinstance(kind, str) else kind


@pytest.fixture
def newer_sdk(monkeypatch):
    """A function that gives a union or an enum one more arm."""
    types = dict(definitions())

    def extend(place, value, arm):
        name, _, field = place.partition(".")
        old = resolved(dict(types[name].fields)[field] if field else name)
        new = Choice(old.label, (*old.arms, (value, "novel", arm)))
        types[name] = Fields(tuple((dict(types[name].fields) | {field: new}).items())) if field else new
        coverage.covered_definitions.cache_clear()
        covered = coverage.covered_definitions()[name]
        return Plan(name, part=dict(covered.fields)[field] if field else covered)

    monkeypatch.setattr(coverage, "definitions", lambda: types)
    yield extend
    coverage.covered_definitions.cache_clear()


@pytest.mark.parametrize("place", coverage.COVERED)
def test_a_new_arm_asks_for_a_newer_headerlast(newer_sdk, place):
    with pytest.raises(DataError, match=r"77 is not a known(.|\n)*upgrade headerlast"):
        newer_sdk(place, 77, "uint32").walk(u32(77) + u32(1))


@pytest.mark.parametrize(
    ("place", "value", "arm"),
    [("SCVal", 77, "uint32"), ("ConfigSettingEntry", 77, "uint32"), ("TransactionResult.result", -77, VOID)],
)
def test_other_additions_need_only_the_sdk(newer_sdk, place, value, arm):
    assert newer_sdk(place, value, arm).fits(i32(value) + (b"" if arm == VOID else u32(1)))


def test_a_legacy_record_of_a_new_version_asks_for_a_newer_headerlast():
    with pytest.raises(DataError, match="upgrade headerlast"):
        list(Framer().feed(Legacy(3, False).encode()))


def test_every_union_that_a_path_enters_is_narrowed(monkeypatch):
    """Or else the path asks for one arm by name, and another arm is no form of what it wants."""
    plans = [section.plan for version in range(3) for section in astuple(sections(version))]
    for package in (headerlast.stream, headerlast.consumers):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            plans += [value for value in vars(importlib.import_module(module.name)).values() if isinstance(value, Plan)]
    entered, choice = set(), plan._Compiler._choice

    def noting(compiler, kind, paths, then):
        if paths and isinstance(kind, Union):
            entered.add(kind.label)
        return choice(compiler, kind, paths, then)

    monkeypatch.setattr(plan._Compiler, "_choice", noting)
    for each in set(plans):
        Plan.machine.func(each)
    # Operations' types are narrowed in their envelope, which is walked before a body or a result is.
    assert {"OperationType", "LedgerEntryType"} <= entered <= {"OperationType", "LedgerEntryType", "SCValType"}


@pytest.fixture(scope="module")
def sdk_with_v5(tmp_path_factory):
    """Only the SDK's definitions are read, so a copy of those will do."""
    package = tmp_path_factory.mktemp("sdk") / "stellar_sdk"
    (package / "xdr").mkdir(parents=True)
    (package / "__init__.py").touch()
    for path in Path(stellar_sdk.__file__).with_name("xdr").glob("*.py"):
        (package / "xdr" / path.name).symlink_to(path)
    meta = package / "xdr/transaction_meta.py"
    text = meta.read_text()
    assert "TransactionMetaV4 v4;" in text
    meta.unlink()
    meta.write_text(text.replace("TransactionMetaV4 v4;", "TransactionMetaV4 v4; case 5: TransactionMetaV4 v5;"))
    return package.parent


@pytest.mark.parametrize("form", ["records", "lcms"])
def test_a_ledger_with_v5_meta_is_not_committed(sdk_with_v5, form):
    first, second = emulated(2, workload="transfers", txs=2)
    meta = next(record.meta for record in second if isinstance(record, Tx))
    data = encode([first, second]) if form == "records" else b"".join(lcms_of([first, second]).values())
    assert meta.startswith(u32(4)) and data.count(meta) == 1
    Path("input").write_bytes(data.replace(meta, u32(5) + meta[4:]))
    done = subprocess.run(
        [*COMMAND, "ingest", "input", "--db", "store.db", "--meter", "transfers", "--network", NETWORK],
        env=os.environ | {"PYTHONPATH": str(sdk_with_v5)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3
    assert "5 is not a known TransactionMeta version" in done.stderr and "upgrade headerlast" in done.stderr
    with Store("store.db") as store:
        assert store.status().last_ledger == first[0].sequence
