from decimal import Decimal
from pathlib import Path

import pytest
from msgspec.structs import replace

from headerlast.consumers import Meter, Store, load_meters
from headerlast.producers import Emulator
from headerlast.producers.emulator import values
from headerlast.producers.emulator.transactions import invoke
from headerlast.stream import RefusedError, UnavailableError, UsageError
from tests.support.building import HOUR, T0, Ledgers, address, contract, emit, key, reading, run_ingest
from tests.support.stores import status, totals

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
        ("decimals = 3", 'decimals = "3"', "meters.energy.decimals: Expected `int"),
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
        ('"data.at"', '["data.at", "at"]', "meters.energy.timestamp: 'at' is not a path"),
        ('"data.at"', "[]", "meters.energy.timestamp: must have between 1 and 16 paths"),
        ("decimals = 3", "rollover = 1000", "meters.energy.rollover: belongs only"),
        ("decimals = 3", "cumulative = true\nrollover = 0", "meters.energy.rollover: must be above 0"),
        ("[meters.readings]", "[meters.inflow]\ncumulative = true", "meters.inflow.cumulative: .* reads amounts"),
        ("decimals = 3", 'kind = "call"', 'meters.energy.topics: belongs only to a meter with kind = "event"'),
        ('topics = ["usage", "*", "kwh"]', 'function = "f"', "meters.energy.device: .* is not a path such as args"),
        ('topics = ["usage", "*", "kwh"]', 'function = "f()"', "meters.energy.function: .* can't name a function"),
        ("decimals = 3", "max_silence = 0", "meters.energy.max_silence: must be above 0"),
        ("[meters.readings]", '[meters.inflow]\nmax_silence = "1h"', "meters.inflow.max_silence: .* counts payments"),
        ("decimals = 3", "devices = []", "meters.energy.devices: is empty"),
        ("decimals = 3", f'devices = ["{address("a")[:-1]}A"]', "meters.energy.devices: 'G.*A' is not a valid address"),
        ("[meters.readings]", '[meters.readings]\ndevices = ["pump"]', "devices: 'pump' is not a valid address"),
        ("[meters.energy]", "[energy]", "`energy` is not a known key"),
        ("[meters.energy]", '[meters."a b"]', "'a b' can't name a meter"),
        ('"2h"', "\u201c2h\u201d", "not valid TOML.*line 10"),
    ],
)
def test_a_mistake_names_its_key(old, new, message):
    with pytest.raises(UsageError, match=f"meters.toml.*{message}"):
        load(TOML.replace(old, new))


def test_an_event_meter_may_still_be_named_inflow():
    assert load(TOML.replace("energy", "inflow"))[0] == replace(load(TOML)[0], name="inflow", kind="event")
    assert load("[meters.inflow]")[0].kind == Meter.built_in("inflow").kind == "inflow"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_devices_come_from_a_file_beside_the_meters(encoding):
    Path("site").mkdir()
    Path("site/meters.toml").write_text('[meters.readings]\ndevices = "fleet.txt"')
    with pytest.raises(UnavailableError, match=r"can't read site/fleet\.txt"):
        load_meters("site/meters.toml")
    lines = ["# the fleet", f' "{address("a")}",', "", f"{contract().lower()}\t", address("a")]
    Path("site/fleet.txt").write_bytes("\r\n".join(lines).encode(encoding))
    assert load_meters("site/meters.toml") == [Meter("readings", devices=[address("a"), contract()])]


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


def test_the_first_path_that_fits_is_taken_and_other_devices_are_passed_over():
    use, pump, n = values.symbol("use"), values.symbol("pump"), values.unsigned
    paths = {"device": ["topics[1]", "data.id"], "value": ["data", "data.amount"]}
    events = [
        emit([use, pump], n(1)),
        emit([use, values.VOID], values.mapping(id=pump, amount=n(10))),
        emit([use, pump], values.mapping(id=values.symbol("other"), amount=n(100))),
        emit([use, pump], values.mapping(total=n(5))),
        emit([use, values.symbol("other")], n(5)),
        emit([use, values.symbol("other")], values.VOID),
        emit([use], n(5)),
    ]
    run_ingest(
        Ledgers().close(T0, *events).source(),
        "store.db",
        meters=[Meter("use", topics=["use"], devices=["pump"], **paths)],
    )
    assert totals("store.db", "use") == {(contract(), "pump"): (111, 3)}
    with Store("store.db") as store:
        (rejected,) = store.rejected()
    assert rejected.reason == "unreadable: its value is not an integer that fits an i128, and it has no data.amount"


def test_a_meter_of_calls_gives_the_totals_of_the_contracts_storage_and_all_are_proven(db):
    emulator, paths = Emulator(ledgers=30), {"device": "args[0]", "source": "args[1]", "value": "args[2]"}
    summary = run_ingest(emulator, db, meters=[Meter("calls", function="submit_reading", **paths)])
    assert totals(db, "calls") == emulator.totals("readings")
    assert summary.readings > 200 and summary.uncovered_readings == 0


def test_only_successful_calls_of_the_function_count_and_a_strangers_does_not():
    def call(*arguments, function="use", where="meter", successful=True):
        return invoke(key(where), values.symbol(function), arguments, successful=successful)

    a, b = values.account(key("a")), values.account(key("b"))
    used = [values.mapping(amount=values.unsigned(units)) for units in (1, 20)]
    ignored = (
        call(a, a, used[1], function="used"),
        call(a, a, used[1], where="other"),
        call(a, a, used[1], successful=False),
    )
    meter = Meter(
        "use", function="use", contracts=[contract()], device="args[0]", source="args[1]", value="args[2].amount"
    )
    chain = Ledgers().close(T0, call(a, a, used[0]), *ignored, call(a, b, used[1]), call(a, a), call())
    run_ingest(chain.source(), "store.db", meters=[meter])
    assert totals("store.db", "use") == {(contract(), address("a")): (1, 1)}
    with Store("store.db") as store:
        assert [one.reason for one in store.rejected()] == [
            f"source: {address('b')} is not one of the meter's sources",
            "unreadable: it has no args[2].amount",
            "unreadable: it has no args[0]",
        ]


def test_a_register_takes_no_reading_out_of_order_or_range():
    shown = [(0, 990), (10, 995), (10, 999), (5, 992), (20, 3), (30, 1001), (40, 10)]
    chain = Ledgers().close(T0 + 40, *(reading("a", T0 + time, value) for time, value in shown))
    run_ingest(chain.source(), "store.db", meters=[Meter("readings", cumulative=True, rollover=1000)])
    with Store("store.db") as store:
        assert [one.units for one in store.readings(address("a"))] == [0, 5, 8, 7]
        assert [one.reason.partition(":")[0] for one in store.rejected()] == ["order", "order", "unreadable"]


def test_decimals_may_change_and_max_lateness_may_only_be_added_or_shortened(db):
    chain = Ledgers()
    for hour, keys in enumerate([{}, {"max_lateness": "2h"}, {"max_lateness": "1h", "decimals": 1}]):
        close = T0 + hour * HOUR
        run_ingest(
            chain.close(close, reading("a", close - 2 * HOUR, 5)).source(), db, meters=[Meter("readings", **keys)]
        )
    with pytest.raises(UsageError, match="with other max_lateness"):
        run_ingest(chain.source(), db, meters=[Meter("readings", max_lateness="61m")])
    with pytest.raises(UsageError, match="with other decimals"):
        run_ingest(chain.source(), db, meters=[Meter("readings", max_lateness="1h", decimals=n) for n in (2, 3)])
    with Store(db) as store:
        assert [(volume.total, volume.count) for volume in store.volume()] == [(1, 2)]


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
