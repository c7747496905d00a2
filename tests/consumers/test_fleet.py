"""Lists of devices as people save them, and what becomes of a meter whose list or other keys change."""

from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

from headerlast.consumers import Meter, Store, load_meters, retire_meter
from headerlast.producers import Emulator, open_source
from headerlast.producers.emulator import values
from headerlast.stream import ConsentError, RefusedError, UsageError
from tests.consumers.test_billing_model import view
from tests.support.building import DAY, HOUR, T0, Ledgers, address, contract, emit, key, reading, run_ingest
from tests.support.rebuilds import run_rebuild

WATER = '[meters.water]\ntopics = ["use"]\ndevice = "topics[1]"\nvalue = "data"\ndevices = "fleet.csv"\n'


def listed(text):
    Path("meters.toml").write_text(WATER)
    Path("fleet.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    (meter,) = load_meters("meters.toml")
    return {device: dict(meter.customers or ()).get(device) for device in meter.devices}


def fleet(*names, **keys):
    """Each name is a device's letter, and perhaps its customer."""
    customers = [(address(name[0]), name[1:]) for name in names]
    keys = {"contracts": [contract()], "max_lateness": "1h", "decimals": 0} | keys
    return Meter("readings", devices=[device for device, _ in customers], customers=customers, **keys)


@pytest.mark.parametrize(
    "text",
    [
        'device,customer\nWM-1,"Müller, Anna"\nWM-2,\n',
        "\ufeffsep=;\r\nFleet;;\r\n\r\nNo;Customer Name;Device ID\r\n1; Müller,  Anna ;WM-1;\r\n2;;WM-2\r\n;;\r\n",
        'Serial number,Customer,Account\n="WM-1","Müller, Anna",7\nWM-2,,\n',
        'device\tcustomer\rWM-1\t"Mu\u0308ller,\nAnna"\rWM-2\rdevice\tcustomer\rWM-2'.encode("utf-16"),
    ],
)
def test_a_list_is_read_as_a_spreadsheet_saves_it(text):
    assert listed(text) == {"WM-1": "Müller, Anna", "WM-2": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("WM-1\nWM-2,Anna Smith\n", "line 2: it has 2 cells, and the file has 1 column"),
        ("WM-1;Anna Smith\n", "line 1: it has 2 cells"),
        ("device,customer\nWM-1,Smith, Anna\n", "line 2: it has 3 cells"),
        ("device,customer\n\nWM-1,Anna\nWM-1,Ben\n", "line 4: the device WM-1 has another customer in line 3"),
        ("device,customer\n,Anna\n", "line 2: it names no device"),
        ('device,customer\nWM-1,"Anna\nWM-2,Ben\n', "line 2: .*quote"),
        ("device\n1.23457E+11\n", "line 2: .* a spreadsheet has rounded"),
        ("device\n1E+15\n", "line 2: .* a spreadsheet has rounded"),
        ("device;customer\nWM-1;Ben\nWM-2,Anna\n", "line 3: its cells seem to be divided by ','"),
        ("Device,Customer No.\nWM-1,7\n", "it is not clear whether the column 'Customer No.' holds the customers"),
        (f"device\n{address('a')[:-1]}\n", "line 2: .* is not a valid address"),
        ("device,customer\nWM-1,Müller\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("device,customer\nWM-1,Anna\0\n", "line 2: .* has a control character"),
        ("device,customer\n", "it lists no device"),
    ],
)
def test_a_mistake_in_a_list_names_the_file_and_the_line(text, message):
    with pytest.raises(UsageError, match=rf"fleet\.csv: {message}"):
        listed(text)


def test_a_restart_takes_added_and_removed_devices_from_the_next_ledger_on(db, caplog):
    chain = Ledgers()
    for day, meter in enumerate([fleet("aAnna", "bBen", "dDan"), fleet("aAnna", "cCleo", "dDan"), "readings"]):
        for time in range(T0 + day * DAY, T0 + (day + 1) * DAY, 8 * HOUR):
            chain.close(time, *(reading(name, time, 1) for name in "abc"))
        run_ingest(chain.source(), db, meters=[meter])
    assert (
        "changes its devices: 1 added and 1 removed" in caplog.text and "add it to the meter's devices" in caplog.text
    )
    with Store(db) as store:
        rows = store.volume(by="day", end=T0 + 2 * DAY)
        assert {(one.device, one.reason[:8]) for one in store.rejected()} == {(address(n), "unlisted") for n in "bc"}
        assert [one.device for one in store.series(silent="1d")] == [address("d")]
        assert store.silent_devices() == {"readings": 1}
    assert {n: [(r.customer, r.units, r.seen, *r.flags) for r in rows if r.device == address(n)] for n in "abcd"} == {
        "a": [("Anna", 3, "all"), ("Anna", 3, "all")],
        "b": [("Ben", 3, "part"), (None, 0, "none")],
        "c": [("Cleo", 0, "part"), ("Cleo", 3, "all")],
        "d": [("Dan", 0, "all", "silent"), ("Dan", 0, "all", "silent")],
    }


def test_a_customer_may_start_with_a_hash_and_a_device_may_be_commented_out():
    assert listed("customer,device\n# new\n#4 High St,WM-1\n") == {"WM-1": "#4 High St"}
    assert listed("device,customer\n#WM-1,Anna\nWM-2,#4\n") == {"WM-2": "#4"}


@pytest.mark.parametrize("retired", [False, True])
def test_a_total_is_not_complete_if_late_readings_were_cut_off(db, retired):
    """Both devices are cut off an hour into the second day, when b is three hours behind with its readings."""
    chain, keys = Ledgers(), {"max_lateness": "6h"}
    for time in range(T0, T0 + 26 * HOUR, HOUR):
        chain.close(time, reading("a", time, 1), reading("b", time - 3 * HOUR, 1))
    run_ingest(chain.source(), db, meters=[fleet("a", "b", "c", **keys)])
    if retired:
        retire_meter("readings", db)
    run_ingest(chain.close(T0 + 27 * HOUR, reading("b", T0 + 23 * HOUR, 1)).source(), db, meters=[fleet("c", **keys)])
    run_ingest(chain.close(T0 + 2 * DAY).source(), db)
    for _ in range(1 if retired else 2):
        with Store(db) as store:
            hours = store.volume([address("a"), address("b")], end=T0 + DAY, start=T0, by="hour", final=True)
            flags = {
                one.device: one.flags for one in store.statement("readings", start=T0, end=T0 + DAY, accept=True).lines
            }
        whole = Counter(row.device for row in hours if row.complete)
        assert (whole[address("a")], whole[address("b")]) == ((19, 19) if retired else (24, 22))
        assert (flags[address("a")], flags[address("b")]) == (("incomplete",) * retired, ("incomplete",))
        day = "start >= '2026-01-01 00:00:00' AND start < '2026-01-02 00:00:00'"
        assert (
            dict(view(db, f"SELECT device, count(*) FROM hourly_totals WHERE complete AND {day} GROUP BY 1")) == whole
        )
        if retired:
            with pytest.raises(RefusedError, match="may lack late readings from 2026-01-01T19:00:01Z"):
                run_rebuild("readings", db, since=T0 + DAY)
        else:
            run_rebuild("readings", db, yes=True)


def test_other_accounts_payments_are_not_listed_as_rejected_and_an_asset_names_a_contract():
    emulator = Emulator("transfers", ledgers=2, txs=3)
    (token, device), expected = next(iter(emulator.totals("transfers").items()))
    meter = Meter("transfers", contracts=["XLM"], devices=[device])
    assert run_ingest(emulator, "store.db", meters=[meter]).rejected_readings == 0
    run_ingest(emulator, "store.db", meters=[f"transfers:{token}"])
    with Store("store.db") as store:
        assert [(row.contract, (row.units, row.count), row.asset) for row in store.volume()] == [
            (token, expected, "native")
        ]


@pytest.mark.parametrize(
    ("meter", "device", "message"),
    [
        ("readings", address("a")[:20], "not a valid address"),
        ("readings", "pump", "could never have the device 'pump': that is not an address"),
        ("listed", address("b"), "is not in its list of devices"),
        ("named", f"{address('a')[:8]}…", "not a valid address"),
    ],
)
def test_a_device_that_the_meter_could_never_have_is_refused(meter, device, message):
    named = Meter("named", topics=["use"], device="topics[1]", value="data")
    meters = ["readings", Meter("listed", "readings", devices=[address("a")]), named]
    run_ingest(Ledgers().close(T0, reading("a", T0, 1)).source(), "store.db", meters=meters)
    with Store("store.db") as store:
        with pytest.raises(UsageError, match=message):
            store.volume(device, meter=meter)
        with pytest.raises(UsageError, match="could never have"):
            store.rejected("GDFJPA", meter="readings")
        assert [(row.meter, row.unknown) for row in store.volume("pump")] == [("named", True)]


def test_a_key_that_is_left_out_keeps_its_value(db):
    chain, meter = Ledgers().close(T0, reading("a", T0, 5)), fleet("aAnna", decimals=3, cumulative=True, sources=["*"])
    run_ingest(chain.source(), db, meters=[meter])
    run_ingest(chain.close(T0 + DAY).source(), db, meters=[Meter("readings", devices=[address("a")])])
    with Store(db) as store:
        assert store.meters()[0].meter == meter
    with pytest.raises(UsageError, match="with other cumulative"):
        run_ingest(chain.source(), db, meters=[Meter("readings", cumulative=False)])
    with pytest.raises(ConsentError, match="final totals of the meter readings will have 7 decimals, and not 3"):
        run_ingest(chain.source(), db, meters=[Meter("readings", decimals=7)])


def test_decimals_are_never_guessed(pubnet_store):
    with Store(pubnet_store) as store:
        rows = store.volume()
    assert {row.contract[:8] for row in rows if row.total is None and row.units} >= {"CBIJBDNZ"}
    assert all(row.total == (Decimal(row.units).scaleb(-7) if row.asset else None) for row in rows)


def test_a_tokens_decimals_can_be_given_later():
    transfer = emit([values.symbol("transfer"), values.account(key("a")), values.account(key("b"))], values.i128(150))
    chain, found = Ledgers().close(T0, transfer).close(T0 + DAY), []
    for meter in ("inflow", Meter("inflow", decimals=2)):
        run_ingest(chain.source(), "store.db", meters=[meter])
        with Store("store.db") as store:
            found += [(row.total, row.units) for row in store.volume()]
    assert found == [(None, 150), (Decimal("1.50"), 150)]


def test_the_transfers_meter_needs_no_classic_events(ledgers):
    run_ingest(open_source(ledgers / "history/FCD285FF--53312000.xdr.zstd"), "store.db", meters=["transfers"])
    with Store("store.db") as store:
        rows = store.volume()
    assert sum(row.count for row in rows) == 132 and not any(row.eventless for row in rows)
