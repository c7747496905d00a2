"""Rebuilding, retiring and deleting meters."""

import contextlib
import functools
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
import trio
from msgspec.structs import replace

from headerlast.consumers import Meter, Rebuilt, Store, Summary, rebuild_meter, retire_meter
from headerlast.consumers.db.locations import connect
from headerlast.consumers.rebuild import rebuilding
from headerlast.producers import Emulator
from headerlast.producers.emulator import values
from headerlast.producers.emulator.transactions import Account
from headerlast.stream import ConsentError, DataError, GapError, RefusedError, UnavailableError
from tests.support.archives import FORMAT_1, format_1_store
from tests.support.building import HOUR, T0, Ledgers, emit, key, reading, run_ingest
from tests.support.rebuilds import answers, part, run_rebuild
from tests.support.stores import status, totals

WRONG, RIGHT = Meter("readings", sources=["*"]), Meter("readings", sources=["device"], decimals=3)
TRANSFER = values.symbol("transfer")
# A store may start after its meter, and have kept another archive.
ITS_OWN = ("first_ledger", "transactions", "archive_first_ledger", "ledger_retention")


@functools.cache
def chain(genesis=b"test"):
    """Ledgers 2 to 21, an hour apart. Each has a device's reading, and a stranger's for it."""
    made = Ledgers(genesis=genesis)
    for hour in range(20):
        time = T0 + hour * HOUR
        made.close(time, reading(str(hour % 3), time, hour), reading(str(hour % 3), time, 1000, source="stranger"))
    return made


def right(first=2, last=21):
    run_ingest(part(chain(), first, last), name := f"right-{first}-{last}.db", meters=[RIGHT])
    return answers(name, ITS_OWN)


def drafts():
    return [path.name for path in Path().glob("*rebuild*")]


def test_a_mistaken_meter_is_corrected_from_the_archive_and_goes_on(db):
    run_ingest(part(chain(), 2, 15), db, meters=[WRONG])
    assert run_rebuild(RIGHT, db) == Rebuilt(2, 15, 14, 14)
    assert answers(db, ITS_OWN) == right(2, 15) and not drafts()
    run_ingest(part(chain(), 2, 18), db, meters=["readings"])
    run_ingest(part(chain()), db)
    assert answers(db, ITS_OWN) == right()


@pytest.mark.parametrize("start", [4, datetime.fromtimestamp(T0 + 2 * HOUR, UTC)])
def test_it_may_start_before_the_store_and_the_archive_does_the_rest(start):
    run_ingest(part(chain(), 10), "store.db", meters=[WRONG])
    assert run_rebuild(RIGHT, "store.db", source=part(chain(), 2, 9), start=start).first_ledger == 4
    assert answers("store.db", ITS_OWN) == right(4)
    assert run_rebuild("readings", "store.db", source=part(chain())).first_ledger == 4


def test_a_new_meter_gets_a_past_and_leaves_the_others_alone():
    run_ingest(Emulator(ledgers=12), "store.db")
    run_ingest(Emulator(ledgers=12), "both.db", meters=["readings", "transfers"])
    with pytest.raises(RefusedError, match="no meter 'typo'"):
        run_rebuild("typo", "store.db")
    run_rebuild("transfers", "store.db")
    assert answers("store.db") == answers("both.db")


@pytest.mark.parametrize("how", [{}, {"start": 18}, {"source": part(chain(), 12)}], ids=["archive", "start", "source"])
def test_less_history_needs_a_flag(how):
    run_ingest(part(chain()), "store.db", meters=[WRONG], ledger_retention="5h")
    before = answers("store.db")
    with pytest.raises(RefusedError, match=r"less history .* start at ledger 1\d, and the old starts at 2"):
        run_rebuild(RIGHT, "store.db", **how)
    assert answers("store.db") == before and not drafts()
    first = run_rebuild(RIGHT, "store.db", allow_shorter=True, **how).first_ledger
    assert answers("store.db", ITS_OWN) == right(first)


@pytest.mark.parametrize(("last", "archive"), [(9, True), (14, True), (21, True), (21, False)])
def test_another_chain_is_refused_and_forgotten(last, archive):
    run_ingest(part(chain(), 10), "store.db", meters=[WRONG], archive=archive)
    before = answers("store.db")
    with pytest.raises(DataError, match="fails the chain check: the store has it under another hash"):
        run_rebuild(RIGHT, "store.db", source=part(chain(b"other"), 2, last), start=2)
    assert answers("store.db") == before and not drafts()
    run_rebuild(RIGHT, "store.db", source=part(chain()), start=2)
    assert answers("store.db", ITS_OWN) == right()


def test_missing_ledgers_are_named_and_what_was_read_is_not_read_again(caplog):
    run_ingest(part(chain(), 12), "store.db", meters=[WRONG])
    with pytest.raises(GapError, match="ledgers 2 to 11 are missing"):
        run_rebuild(RIGHT, "store.db", start=2)
    with pytest.raises(RefusedError, match="after ledger 21"):
        run_rebuild(RIGHT, "store.db", start=30, allow_shorter=True)
    with pytest.raises(GapError, match="ledgers 8 to 11 are missing"):
        run_rebuild(WRONG, "store.db", source=part(chain(), 2, 7), start=2)
    with pytest.raises(GapError, match="ledgers 7 to 11 are missing"):
        run_rebuild(RIGHT, "store.db", source=part(chain(), 2, 6), start=2)
    assert "had another definition or start" in caplog.text
    run_rebuild(RIGHT, "store.db", source=part(chain(), 7, 11), start=2, summary=(summary := Summary()))
    assert summary.ledgers == 15 and answers("store.db", ITS_OWN) == right()


def test_it_builds_beside_a_writer_and_needs_the_lock_only_to_swap(db):
    run_ingest(part(chain(), 2, 15), db, meters=[WRONG])
    before = answers(db)
    with contextlib.closing(connect(db, write=True)):
        with pytest.raises(UnavailableError, match="is built, and can't be swapped in while .* is locked"):
            run_rebuild(RIGHT, db)
        with pytest.raises(UnavailableError, match="Stop `ingest`"):
            retire_meter("readings", db)
    assert answers(db) == before and len(drafts()) == 1
    run_ingest(part(chain()), db, meters=[WRONG])
    run_rebuild(RIGHT, db, summary=(summary := Summary()))
    assert summary.ledgers == 6 and answers(db, ITS_OWN) == right()


def test_a_standby_waits_for_the_writer_and_a_second_rebuild_is_refused(caplog):
    run_ingest(part(chain()), "store.db", meters=[WRONG])

    async def main():
        async with trio.open_nursery() as nursery:
            with contextlib.closing(connect("store.db", write=True)):
                nursery.start_soon(functools.partial(rebuild_meter, RIGHT, "store.db", standby=True))
                while "standing by" not in caplog.text:
                    await trio.sleep(0.01)
                with pytest.raises(UnavailableError, match="another process is rebuilding"):
                    await rebuild_meter(WRONG, "store.db")

    trio.run(main)
    assert answers("store.db", ITS_OWN) == right()


def test_queries_see_the_old_meter_until_the_swap_is_whole(db, monkeypatch):
    run_ingest(part(chain()), db, meters=[WRONG])
    before, seen, save = answers(db), [], rebuilding.save_meters
    monkeypatch.setattr(rebuilding, "save_meters", lambda *given: (save(*given), seen.append(answers(db))))
    run_rebuild(RIGHT, db)
    assert seen == [before] != [answers(db)]


def test_a_store_of_format_1_keeps_its_other_meters(db):
    before = answers(format_1_store(db))
    run_rebuild("transfers", db, source=Emulator(ledgers=60, **FORMAT_1))
    after = answers(db)
    assert [after[name] == before[name] for name in ("readings", "meters", "status")] == [True] * 3
    run_ingest(Emulator(ledgers=70, **FORMAT_1), db)
    assert totals(db, "transfers") == Emulator(ledgers=70, **FORMAT_1).totals("transfers")
    retire_meter("readings", db, delete=True, yes=True)
    assert "readings" not in answers(db)["status"]["meters"]


def test_missing_classic_events_belong_to_the_meter_that_missed_them(db):
    def flagged():
        with Store(db) as store:
            return {name: any(row.eventless for row in store.volume(meter=name)) for name in ("old", "new")}

    old, new = (Meter(name, topics=["transfer"], device="topics[1]", value="data") for name in ("old", "new"))
    with_events, without = Ledgers(), Ledgers()
    for made in (with_events, without):
        for time in (T0, T0 + HOUR):
            payment = made.builder.payment(1, made.account, Account(key("b"), None), 5)
            drafts = [made.draft(payment), made.draft(emit([TRANSFER, values.account(key("a"))], values.i128(1)))]
            if made is without:
                drafts = list(map(without_classic_events, drafts))
            made.ledgers.append(made.chain.close(time, drafts))
    run_ingest(with_events.source(), db, meters=[old, new])
    with pytest.raises(ConsentError, match="final totals of the meter new will change"):
        run_rebuild(new, db, source=part(without))
    run_rebuild(new, db, source=part(without), yes=True)
    assert flagged() == {"old": False, "new": True}
    run_rebuild(new, db, yes=True)
    assert flagged() == {"old": False, "new": False}


def test_missing_classic_events_later_do_not_flag_a_quiet_time_that_is_closed():
    made, meter = Ledgers(), Meter("own", topics=["transfer"], device="topics[1]", value="data")
    for time in (T0, T0 + 2 * HOUR):
        payment = made.builder.payment(1, made.account, Account(key("b"), None), 5)
        drafts = [made.draft(payment), made.draft(emit([TRANSFER, values.account(key("a"))], values.i128(1)))]
        made.ledgers.append(made.chain.close(time, list(map(without_classic_events, drafts))))
        run_ingest(made.close(time + 2 * HOUR - 1).source(), "store.db", meters=[meter])
    with Store("store.db") as store:
        assert [row.eventless for row in store.volume(by="hour")] == [True, False, True, False]


def without_classic_events(draft):
    """Fee events, which end the meta before its diagnostics, are what shows that core had classic events on."""
    meta = draft.record.meta
    fees = meta.index(values.symbol("fee")) - 60
    if not draft.soroban:
        meta, fees = meta[: (at := meta.index(TRANSFER) - 56)] + bytes(12), at + 12
    return replace(draft, record=replace(draft.record, meta=meta[:fees] + bytes(8)))


def test_final_totals_are_changed_or_deleted_only_with_consent(db):
    wrong, right = (replace(meter, max_lateness=HOUR, decimals=3) for meter in (WRONG, RIGHT))
    run_ingest(part(chain()), db, meters=[wrong])
    before = answers(db)
    run_rebuild(wrong, db)
    for change, loss in {
        lambda: run_rebuild(right, db): r"in at least 3 of its series: that of G\w+ from .* goes from 10\d\d units",
        lambda: run_rebuild(replace(wrong, max_lateness="3h"), db): "16:00:00Z to .*18:00:00Z will no longer be final",
        lambda: run_rebuild(replace(wrong, decimals=2), db): "will have 2 decimals, and not 3",
        lambda: retire_meter("readings", db, delete=True): "deleted for good, with the totals and readings of 3 series",
    }.items():
        with pytest.raises(ConsentError, match=loss):
            change()
        assert answers(db) == before
    run_rebuild(right, db, since=T0 + 18 * HOUR)
    assert sum(units for units, _ in totals(db).values()) == 18_190


def test_a_final_total_within_the_last_quarter_is_changed_only_with_consent():
    made = Ledgers().close(T0).close(T0 + 300, reading("a", T0 + 300, 9, source="stranger")).close(T0 + 600)
    run_ingest(made.source(), "store.db", meters=[replace(WRONG, max_lateness=60, decimals=3)])
    with pytest.raises(ConsentError, match="goes from 9 units to 0"):
        run_rebuild(replace(RIGHT, max_lateness=60), "store.db")


def test_totals_that_an_earlier_rebuild_kept_final_are_changed_only_with_consent():
    run_ingest(part(chain()), "store.db", meters=[replace(WRONG, max_lateness=HOUR)])
    run_rebuild(replace(WRONG, max_lateness="9h"), "store.db", since=T0 + 18 * HOUR)
    with pytest.raises(ConsentError, match="final totals of the meter readings will change"):
        run_rebuild(replace(RIGHT, max_lateness="9h"), "store.db", since=T0 + 15 * HOUR)


def test_a_rebuild_from_a_time_needs_only_recent_ledgers(db):
    run_ingest(part(chain()), db, meters=[WRONG], ledger_retention="5h")
    for since, cause in {
        T0 + 14 * HOUR: "needs the ledgers from 2026-01-01T13:55",
        T0 + 16 * HOUR + 1: "can't be cut",
    }.items():
        with pytest.raises(RefusedError, match=cause):
            run_rebuild(RIGHT, db, since=since)
    run_rebuild(RIGHT, db, since="2026-01-01T15:30")
    assert sum(units for units, _ in totals(db).values()) == 16 * 1000 + sum(range(20)) and answers(db) and not drafts()
    with Store(db) as store:
        (meter,) = store.meters()
    assert (meter.first_ledger, meter.rebuilt_from.timestamp()) == (2, T0 + 15.5 * HOUR)
    assert abs(meter.rebuilt_at - datetime.now(UTC)).days == 0


def test_a_retired_meter_keeps_its_totals_until_it_is_rebuilt(db, caplog):
    run_ingest(part(chain(), 2, 10), db, meters=[RIGHT, Meter("other", "readings")])
    kept = totals(db)
    assert retire_meter("readings", db) == 10
    run_ingest(part(chain()), db, meters=[RIGHT])
    assert "the meter readings is retired" in caplog.text
    assert retire_meter("readings", db) == 10 and totals(db) == kept
    with Store(db) as store:
        assert [(one.retired, one.last_ledger) for one in store.meters()] == [(True, 10), (False, 21)]
    run_rebuild("readings", db, yes=True)
    assert retire_meter("other", db, delete=True, yes=True) is None
    assert answers(db, ITS_OWN) == right()


def test_the_last_meter_can_be_deleted_and_its_name_used_again():
    with pytest.raises(UnavailableError, match="no store"):
        retire_meter("readings", "store.db")
    assert not os.listdir()
    run_ingest(part(chain(), 2, 10), "store.db", meters=[WRONG])
    retire_meter("readings", "store.db", delete=True, yes=True)
    run_ingest(part(chain(), 2, 12), "store.db")
    found = status("store.db")
    assert (found.meters, found.readings, found.raw_readings, found.series) == ({}, 0, 0, 0)
    with pytest.raises(RefusedError, match="has no meter"):
        totals("store.db", None)
    with pytest.raises(RefusedError, match="has no meter 'readings'"):
        retire_meter("readings", "store.db")
    run_ingest(part(chain()), "store.db", meters=[RIGHT])
    assert answers("store.db", ITS_OWN) == right(13)
