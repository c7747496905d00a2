"""Rebuilding, retiring and deleting meters."""

import contextlib
import functools
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
import trio

from headerlast.consumers import Meter, Rebuilt, Store, Summary, rebuild_meter, retire_meter
from headerlast.consumers.db.locations import connect
from headerlast.consumers.rebuild import rebuilding
from headerlast.producers import Emulator, open_source
from headerlast.stream import DataError, GapError, RefusedError, UnavailableError, UsageError
from tests.support.archives import FORMAT_1, format_1_store
from tests.support.building import HOUR, T0, Ledgers, reading, run_ingest
from tests.support.rebuilds import answers, part, run_rebuild
from tests.support.stores import rows, status, totals

WRONG, RIGHT = Meter("readings"), Meter("readings", sources=["device"], decimals=3)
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
    with pytest.raises(UsageError, match="already defined, with other sources"):
        run_ingest(part(chain()), db, meters=[WRONG])
    run_ingest(part(chain(), 2, 18), db, meters=[RIGHT])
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
    retire_meter("readings", db, delete=True)
    assert "readings" not in answers(db)["status"]["meters"]


def test_earlier_ledgers_without_classic_events_are_flagged(ledgers):
    source = functools.partial(open_source, ledgers / "testnet")
    run_ingest(source(), "whole.db", meters=["transfers"])
    run_ingest(source(), "store.db", meters=["transfers"], start=999)
    for _ in range(2):
        run_rebuild("transfers", "store.db", source=source(), start=997)
        covered = [
            {
                n
                for first, last in rows(db, "SELECT first_ledger, last_ledger FROM eventless")
                for n in range(first, last + 1)
            }
            for db in ("whole.db", "store.db")
        ]
        assert covered[0] == covered[1] and min(covered[0]) < 999


def test_a_retired_meter_keeps_its_totals_until_it_is_rebuilt(db, caplog):
    run_ingest(part(chain(), 2, 10), db, meters=[RIGHT, Meter("other", "readings")])
    kept = totals(db)
    assert retire_meter("readings", db) == 10
    run_ingest(part(chain()), db, meters=[RIGHT])
    assert "the meter readings is retired" in caplog.text
    assert retire_meter("readings", db) == 10 and totals(db) == kept
    with Store(db) as store:
        assert [(one.retired, one.last_ledger) for one in store.meters()] == [(True, 10), (False, 21)]
    run_rebuild("readings", db)
    assert retire_meter("other", db, delete=True) is None
    assert answers(db, ITS_OWN) == right()


def test_the_last_meter_can_be_deleted_and_its_name_used_again():
    with pytest.raises(UnavailableError, match="no store"):
        retire_meter("readings", "store.db")
    assert not os.listdir()
    run_ingest(part(chain(), 2, 10), "store.db", meters=[WRONG])
    retire_meter("readings", "store.db", delete=True)
    run_ingest(part(chain(), 2, 12), "store.db")
    found = status("store.db")
    assert (found.meters, found.readings, found.raw_readings, found.series) == ({}, 0, 0, 0)
    with pytest.raises(RefusedError, match="has no meter"):
        totals("store.db", None)
    with pytest.raises(RefusedError, match="has no meter 'readings'"):
        retire_meter("readings", "store.db")
    run_ingest(part(chain()), "store.db", meters=[RIGHT])
    assert answers("store.db", ITS_OWN) == right(13)
