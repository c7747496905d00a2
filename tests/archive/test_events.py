import random
import signal
from datetime import UTC, date, datetime

import numpy
import pytest
import stellar_sdk as sdk

from headerlast.consumers import Store, read
from headerlast.consumers.archive import queries
from headerlast.consumers.archive.events import EventFinder
from headerlast.producers import open_source
from headerlast.producers.emulator import values
from headerlast.stream import RefusedError, UsageError
from headerlast.stream.tables.filters import RowFilter, Topics
from headerlast.stream.tables.ids import EventId
from headerlast.stream.times import format_time
from tests.release.recorded import released_store, unpack
from tests.support.archives import ALL_TYPES, eventful, merge, scan, shrink, store_sizes
from tests.support.building import T0, Bytes, Ledgers, address, contract, emit, encode, run_ingest
from tests.support.processes import cli, json_lines, started
from tests.tables.plain import event_parts


def agree(db, events, rng, rounds):
    """Random queries of both forms give what a plain pass over all the events does."""
    parsed = [(event, event_parts(event.xdr)[2]) for event in events]
    found = 0
    with Store(db) as store:
        for _ in range(rounds):
            wanted, expected = _plain_query(events, rng)
            assert list(store.events(**wanted)) == expected, wanted
            cut = rng.randrange(len(expected) + 1)
            before = expected[cut].id if cut < len(expected) else None
            assert list(store.events(**wanted, newest_first=True, after=before)) == expected[:cut][::-1], wanted
            filters, after, end, matching = _rpc_query(parsed, rng)
            with store._readers.snapshot() as (connection, state):
                paged = []
                while after.next_ledger < min(end, state.archived.stop):
                    page = EventFinder(connection, state, filters, 500).page_after(after, end)
                    paged, after = [*paged, *page.events()], page.last
                assert paged == matching
            found += bool(expected) + bool(matching)
    assert found > rounds // 2


def _plain_query(events, rng):
    like, other = rng.choices(events, k=2)
    contracts = rng.choice([None, [one.contract for one in (like, other) if one.contract] or None])
    topics = [rng.choice([topic, topic, None]) for topic in like.topics[: rng.randrange(6)]]
    types = rng.choice([ALL_TYPES, ALL_TYPES, (like.type,)])
    first, last = sorted(rng.choices(events, k=2), key=lambda event: event.id)
    start, end = rng.choice([None, first.ledger, first.id]), rng.choice([None, last.ledger])
    expected = [
        event
        for event in events
        if (not contracts or event.contract in contracts)
        and event.type in types
        and (event.id > start if isinstance(start, str) else (start or 0) <= event.ledger)
        and event.ledger <= (end or event.ledger)
        and len(event.topics) >= len(topics)
        and all(topic is None or topic == own for topic, own in zip(topics, event.topics))
    ]
    return {"contract": contracts, "topics": topics, "types": types, "start": start, "end": end}, expected


def _rpc_query(parsed, rng):
    def some_filter():
        like = rng.choices(parsed, k=rng.randint(1, 3))
        patterns = [
            Topics(tuple(rng.choice([(), (topic,), (topic,)]) for topic in topics[:4]), more=rng.random() < 0.5)
            for _, topics in like
        ]
        contracts = frozenset(event.contract for event, _ in like if event.contract) or None
        names, contracts = (rng.choice([None, one]) for one in ({like[0][0].type}, contracts))
        return RowFilter(names, contracts, topics=rng.choice([(), tuple(patterns)]))

    def fits(pattern, topics):
        count = len(pattern.segments)
        leading = topics[:count] if pattern.more else topics
        return len(leading) == count and all(values in ((), (own,)) for values, own in zip(pattern.segments, leading))

    filters = [some_filter() for _ in range(rng.randint(1, 3))]
    after, end = rng.choice(parsed)[0].id, rng.choice([1 << 31, rng.choice(parsed)[0].ledger])
    matching = [
        event
        for event, topics in parsed
        if event.id > after and event.ledger < end
        if any(
            event.type in (one.names or [event.type])
            and event.contract in (one.contracts or [event.contract])
            and (not one.topics or any(fits(pattern, topics) for pattern in one.topics))
            for one in filters
        )
    ]
    return filters, EventId.parse(after), end, matching


def test_random_filters_agree_with_a_scan_across_merges_expiry_and_restarts(db, monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr(queries, "_PAGE_EVENTS", 70)
    rng, chain = random.Random(1), eventful(130)
    events, _ = scan(Bytes(encode(chain)))
    for done, count in zip([0, 9, 40, 75, 100], [9, 40, 75, 100, 130]):
        run_ingest(Bytes(encode(chain[done:count])), db, ledger_retention="250s")
        merge(db, rng.choice([0, 2, 5, 1000]))
        agree(db, [event for event in events if count - 50 < event.ledger <= count + 1], rng, 8)
    with Store(db) as store:
        assert store.check() == []


def test_real_ledgers_agree_with_a_scan(ledgers, pubnet_store):
    events, _ = scan(open_source(ledgers / "pubnet"))
    with Store(pubnet_store) as store:
        assert list(store.events()) == events
    agree(pubnet_store, events, random.Random(1), 4)


def test_a_migrated_store_is_answered_rightly(db):
    events, _ = scan(open_source(unpack("977d1fc/upgraded.records")))
    agree(released_store("977d1fc/upgraded", db), [e for e in events if 53 <= e.ledger <= 65], random.Random(1), 6)


def test_an_asset_stands_for_its_contract_and_an_empty_filter_admits_nothing(pubnet_store):
    with Store(pubnet_store) as store:
        native = sdk.Asset.native().contract_id(store.status().network)
        assert list(store.events("native", "transfer")) == list(store.events(native, "transfer")) != []
        assert list(store.events([])) == list(store.events(types=[])) == []


def test_following_from_a_time_to_come_passes_over_earlier_ledgers():
    chain = eventful(20)
    run_ingest(Bytes(encode(chain[:5])), "store.db")
    with Store("store.db") as store:
        following = store.events(start=format_time(T0 + 48), end=15, follow=True)
        run_ingest(Bytes(encode(chain)), "store.db")
        assert list(following) == [event for event in scan(Bytes(encode(chain)))[0] if 12 <= event.ledger <= 15] != []


def test_times_and_starts_that_are_not_held():
    run_ingest(Bytes(encode(eventful(20))), "store.db", ledger_retention="70s")
    run_ingest(Bytes(encode(eventful(20))), "off.db", archive=False)
    events, _ = scan(Bytes(encode(eventful(20))))
    with Store("store.db") as store:
        found = store.events(start=datetime.fromtimestamp(T0 + 36, UTC), end=format_time(T0 + 75))
        assert list(found) == [event for event in events if 10 <= event.ledger < 17] != []
        assert list(store.events(start=99)) == list(store.events(start=format_time(T0 + 999))) == []
        for start in (6, events[0].id, format_time(T0)):
            with pytest.raises(RefusedError, match="ledgers? 7"):
                store.events(start=start)
        with pytest.raises(UsageError, match="before the start"):
            store.events(start=9, end=8)
        # A table's column gives NumPy's integers, which are ledgers and not Unix seconds.
        found = store.events(start=numpy.int64(10), end=numpy.uint32(16))
        assert list(found) == [event for event in events if 10 <= event.ledger < 17]
        assert list(store.events(end=date(2200, 1, 1))) == [event for event in events if event.ledger >= 7]
        for end in ("16", 16.0):
            with pytest.raises(UsageError, match="is no start or end"):
                store.events(end=end)
    with Store("off.db") as store, pytest.raises(RefusedError, match="keeps no archive"):
        store.events()


def test_following_starts_after_the_tip_and_notices_that_it_fell_behind(db):
    chain = eventful(20)
    events, _ = scan(Bytes(encode(chain)))
    run_ingest(Bytes(encode(chain[:5])), db)
    with Store(db) as store:
        following, slow = store.events(follow=True, end=12), store.events(follow=True)
        run_ingest(Bytes(encode(chain[:14])), db)
        assert list(following) == [event for event in events if 6 < event.ledger <= 12] != []
        run_ingest(Bytes(encode(chain)), db, ledger_retention="10s", yes=True)
        with pytest.raises(RefusedError, match="does not hold ledger 7"):
            next(slow)


def test_a_pasted_address_is_trimmed_and_a_mistyped_one_refused():
    ann = address("ann")
    assert RowFilter.typed([], [f" {ann}\n"]) == RowFilter.typed([], [ann])
    pool, balance = sdk.StrKey.encode_liquidity_pool(bytes(32)), sdk.StrKey.encode_claimable_balance(bytes(33))
    muxed = sdk.MuxedAccount(ann, 1).account_muxed
    for sound in (pool, balance):
        (pattern,) = RowFilter.typed([], [sound]).topics
        assert sdk.Address(sound).to_xdr_sc_val().to_xdr_bytes() in pattern.segments[0]
    cut = (one[:-1] for one in (ann, pool, balance, muxed))
    for mistyped in (*cut, ann[:9] + "0" + ann[10:], ann[:9] + ann[9:20][::-1] + ann[20:]):
        with pytest.raises(UsageError, match="not a valid address"):
            RowFilter.typed([], [mistyped])
    with pytest.raises(UsageError, match="is a muxed address"):
        RowFilter.typed([], [muxed])


@pytest.mark.slow
def test_the_command_takes_topics_as_people_type_them():
    chain = eventful(130)
    events, _ = scan(Bytes(encode(chain)))
    run_ingest(Bytes(encode(chain[:100])), "headerlast.db")
    held, emitter = [event for event in events if event.ledger <= 101], contract("contract 1")
    for flags, wanted in [
        (["--topic", "héllo wörld"], lambda event: event.topics[:1] == ("héllo wörld",)),
        (["--topic", "*", "--topic", f"{address('ann')}"], lambda event: event.topics[1:2] == (address("ann"),)),
        (["--topic", "7", "--contract", emitter], lambda e: e.topics[:1] in [(7,), ("7",)] and e.contract == emitter),
    ]:
        found = json_lines(cli("events", "--json", *flags).stdout)
        assert [row["id"] for row in found] == [event.id for event in held if wanted(event)] != []
    newest = cli("events", "--newest-first", "--after", held[-3].id, "--start", 99).stdout.splitlines()
    assert [line.split()[0] for line in newest] == [event.id for event in held[:-3] if event.ledger >= 99][::-1] != []
    assert "--follow and --newest-first" in cli("events", "--newest-first", "--follow", expect=2).stderr
    assert "not a valid contract" in cli("events", "--contract", "C123", expect=2).stderr
    expected = [event.id for event in events if event.ledger >= 99 and event.topics[:1] == ("transfer",)]
    with started("events", "--topic", "transfer", "--start", 99, "--follow") as process:
        run_ingest(Bytes(encode(chain)), "headerlast.db")
        assert [process.stdout.readline().split()[0].decode() for _ in expected] == expected
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0 and process.stdout.read() == b""


def test_the_index_adds_at_most_15_percent_on_pubnet(ledgers):
    with_events, without = store_sizes(open_source(ledgers / "pubnet"), ".")
    assert without * 1.05 < with_events <= without * 1.15


@pytest.mark.parametrize("topic", ["paid", b"paid", 7, None])
def test_one_topic_needs_no_list(topic):
    firsts = [values.symbol("paid"), values.blob(b"paid"), values.unsigned(7)]
    chain = encode(Ledgers().close(T0, *(emit([first], values.VOID) for first in firsts)).ledgers)
    run_ingest(Bytes(chain), "store.db")
    (ledger,) = read(Bytes(chain))
    with Store("store.db") as store:
        for holder in (ledger, store):
            found = [event.topics[0] for event in holder.events(topics=topic, types="contract")]
            assert found == (["paid", b"paid", 7] if topic is None else [topic])
