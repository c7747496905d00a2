from decimal import Decimal
from pathlib import Path

import pytest

from headerlast.consumers import Meter, Store, load_meters
from headerlast.producers.emulator import values
from headerlast.stream import RefusedError, UsageError
from tests.support.building import T0, Ledgers, address, contract, emit, key, reading, run_ingest
from tests.support.stores import status

TOML = f"""# Zähler
[meters.energy]
contracts = ["{contract()}"]
topics = ["usage", "*", "kwh"]
device = "topics[1]"
value = "data.amounts[1]"
timestamp = "data.at"
source = "data.by"
decimals = 3
max_lateness = "2h"
sources = ["{address("gateway")}"]

[meters.readings]
"""


def load(data):
    Path("meters.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_meters("meters.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_meters(encoding):
    meters = load(TOML.replace("\n", "\r\n").encode(encoding))
    assert meters == load(TOML) and meters[1] == Meter("readings") and meters[0].max_lateness == 7200


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("decimals = 3", 'decimals = "3"', "meters.energy.decimals: Expected `int`"),
        ("decimals = 3", "decimals = 39", "meters.energy.decimals: must be between"),
        ("decimals", "decimal", "meters.energy.decimal is not a known key"),
        ('"2h"', '"2 hours"', "meters.energy.max_lateness: '2 hours' is not a duration"),
        (address("gateway"), "GABC", "meters.energy.sources: 'GABC' is neither"),
        (f'"{address("gateway")}"', "", "meters.energy.sources: is empty"),
        (contract(), address("a"), "meters.energy.contracts: .* not a valid contract"),
        ('"topics[1]"', '"topic 1"', "meters.energy.device: 'topic 1' is not a path"),
        ('value = "data.amounts[1]"', "", "meters.energy.value: is required"),
        ("decimals = 3", 'kind = "transfers"', "meters.energy.topics: belongs only"),
        ("decimals = 3", 'kind = "entries"', "meters.energy.kind: Invalid"),
        ("[meters.energy]", "[energy]", "`energy` is not a known key"),
        ("[meters.energy]", '[meters."a b"]', "'a b' can't name a meter"),
        ('"2h"', "\u201c2h\u201d", "not valid TOML.*line 10"),
    ],
)
def test_a_mistake_names_its_key(old, new, message):
    with pytest.raises(UsageError, match=f"meters.toml.*{message}"):
        load(TOML.replace(old, new))


def test_a_legacy_encoding_is_named():
    with pytest.raises(UsageError, match="line 1 is not UTF-8"):
        load(TOML.encode("cp1252"))


def usage(device, units, unit="kwh", by="gateway", where="meter"):
    data = values.mapping(
        amounts=values.vector(values.VOID, units), at=values.unsigned(T0 - 5), by=values.account(key(by))
    )
    return emit([values.symbol("usage"), device, values.string(unit)], data, where)


def test_a_contracts_own_events_are_metered(db):
    pump, n = values.symbol("pump_7"), values.unsigned
    counted = [
        usage(pump, n(1500)),
        usage(pump, values.i128(-250)),
        usage(n(42), n(1)),
        usage(values.account(key("a")), n(2)),
    ]
    ignored = [
        usage(pump, n(9), unit="m3"),
        usage(pump, n(9), where="other"),
        emit([values.symbol("usage")], values.VOID),
    ]
    rejected = [
        usage(pump, n(9), by="stranger"),
        usage(pump, values.symbol("nine")),
        usage(values.VOID, n(9)),
    ]
    rejected.append(emit([values.symbol("usage"), pump, values.symbol("kwh")], values.VOID))
    run_ingest(Ledgers().close(T0, *counted, *ignored, *rejected).source(), db, meters=load(TOML))
    with Store(db) as store:
        found = {v.device: v.total for v in store.volume(meter="energy")}
        assert found == {"pump_7": Decimal("1.250"), "42": Decimal("0.001"), address("a"): Decimal("0.002")}
        assert [r.timestamp.timestamp() for r in store.readings("pump_7")] == [T0 - 5] * 2
        assert [r.reason.partition(":")[0] for r in store.rejected()] == ["source", *["unreadable"] * 3]
        assert store.rejected()[-1].reason == "unreadable: it has no data.at"


def test_a_meter_added_later_starts_at_the_next_ledger_and_a_changed_one_is_refused(db, caplog):
    chain = Ledgers().close(T0, reading("a", T0, 1))
    run_ingest(chain.source(), db, meters=["transfers"])
    run_ingest(chain.source(), db, meters=["readings"])
    assert "the meter readings is new here, and starts at ledger 3" in caplog.text
    with Store(db) as store, pytest.raises(RefusedError, match="has seen no ledger yet"):
        store.volume(meter="readings")
    run_ingest(chain.close(T0 + 5, reading("a", T0 + 5, 10)).source(), db)
    assert status(db).meters == {"transfers": 2, "readings": 3}
    with Store(db) as store:
        assert store.volume()[0].units == 10
        with pytest.raises(RefusedError, match="ledgers 3 to 3"):
            store.volume(meter="readings", start=T0)
    with pytest.raises(UsageError, match="readings is already defined, with other contracts"):
        run_ingest(chain.source(), db, meters=[f"readings:{contract()}"])
    run_ingest(chain.source(), db, meters=[Meter("readings", "readings")])


@pytest.mark.parametrize(
    "wrong", [{"topics": "use"}, {"topics": ["use", 1]}, {"decimals": 2.0}, {"sources": "device"}, {"kind": "power"}]
)
def test_a_meter_made_in_python_has_its_types_checked(wrong):
    with pytest.raises(UsageError, match=f"meters.use.{next(iter(wrong))}: "):
        Meter("use", **{"topics": ["use"], "device": "topics[1]", "value": "data"} | wrong)
