"""What the tables hold, in each format."""

import base64
import csv
import io
import json
import re
from collections import Counter
from dataclasses import asdict
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import stellar_sdk as sdk

from headerlast.consumers import Store, read_arrow
from headerlast.consumers.export import parquet
from headerlast.producers import open_source
from headerlast.producers.emulator import values
from headerlast.stream import DataError, UsageError, xdr_to_json
from headerlast.stream.tables import methods
from headerlast.stream.tables.catalog import TABLES
from headerlast.stream.xdr.pack import ONE, ZERO, u32
from tests.support import classic
from tests.support.building import MAX, MIN, T0, Bytes, Ledgers, address, emit, emulated, encode, key
from tests.support.closing import closed, read
from tests.support.exports import export, query, saved
from tests.support.processes import json_lines


@pytest.fixture(scope="module")
def real(ledgers, tmp_path_factory):
    """Folders `pubnet`, and one for each single ledger from history."""
    root = tmp_path_factory.mktemp("export")
    export("all", ledgers / "pubnet", "-o", root / "pubnet")
    for path in (ledgers / "history").iterdir():
        export("transfers,changes", path, "-o", f"{root / path.name}/")
    return root


def same(found, path):
    texts = query(f"SELECT COLUMNS(*)::VARCHAR FROM ({found})")
    assert len(texts) > 100
    assert Counter(texts) == Counter(query(f"FROM read_csv('{path}', all_varchar = true)"))


def test_duckdb_finds_the_go_sdks_rows(ledgers, real):
    columns = "ledger, position, operation, kind, contract, asset, sender, recipient, amount"
    same(f"SELECT {columns} FROM '{real}/*/transfers/*.parquet'", ledgers / "token-transfers.csv.gz")
    columns = "ledger, position, reason, kind, entry, sha256(before_xdr)[:16], sha256(after_xdr)[:16]"
    same(f"SELECT {columns} FROM '{real}/*/changes/*.parquet'", ledgers / "entry-changes.csv.gz")
    same(
        f"""SELECT hash, inner_hash, ledger, position, successful::INT, fee_charged, base_fee,
            (SELECT count(*) FROM '{real}/pubnet/events/*.parquet' WHERE tx_hash = hash)
        FROM '{real}/pubnet/transactions/*.parquet'""",
        ledgers / "pubnet-transactions.csv",
    )


def test_duckdbs_totals_are_those_of_volume(ledgers, real, pubnet_store):
    """The released meter counts each `transfer` event for its sender."""
    totals = f"""SELECT contract, topics->>'$[1].address' AS device,
            sum(coalesce(data->>'i128', data->>'$.map[0].val.i128')::HUGEINT), count(*)
        FROM '{real}/pubnet/events/*.parquet' WHERE (topics->>'$[0].symbol') = 'transfer' GROUP BY ALL"""
    same(totals, ledgers / "pubnet-transfers.csv")
    with Store(pubnet_store) as store:
        metered = {(one.contract, one.device, one.units, one.count) for one in store.volume()}
    assert set(query(totals)) == metered


def test_the_tables_agree_with_each_other(real):
    def table(name):
        return f"'{real}/pubnet/{name}/*.parquet'"

    counted = query(f"SELECT ledger, epoch(close_time), count(*) FROM {table('transactions')} GROUP BY ALL ORDER BY 1")
    assert counted == query(f"SELECT sequence, epoch(close_time), transactions FROM {table('ledgers')}")
    assert counted[0][1] == int(query(f"SELECT header->>'$.scp_value.close_time' FROM {table('ledgers')}")[0][0])
    assert set(query(f"SELECT hash, successful, operations FROM {table('transactions')}")) == set(
        query(f"SELECT tx_hash, successful, max(index) + 1 FROM {table('operations')} GROUP BY ALL")
    )
    assert not query(
        f"""SELECT ledger, position FROM {table("transfers")} JOIN {table("transactions")} USING (ledger, position)
        WHERE kind = 'fee' GROUP BY ledger, position, fee_charged HAVING sum(amount::HUGEINT) <> fee_charged"""
    )


def test_nested_values_are_xdr_json(ledgers, real):
    for topics, data, xdr in query(f"SELECT topics, data, xdr FROM '{real}/pubnet/events/*.parquet'"):
        body = json.loads(xdr_to_json("ContractEvent", xdr))["body"]["v0"]
        assert body == {"topics": json.loads(topics), "data": json.loads(data)}
    first = closed(ledgers / "pubnet")[0]
    assert query(f"SELECT body, result FROM '{real}/pubnet/operations/*.parquet' WHERE ledger = {first.sequence}") == [
        (xdr_to_json("OperationBody", op.body_xdr), op.result_xdr and xdr_to_json("OperationResult", op.result_xdr))
        for op in first.operations()
    ]


TYPES = dict.fromkeys(("NAME", "HASH", "ADDRESS", "EVENT_ID", "MEMO_TEXT"), "text") | {
    "BYTES": "xdr",
    "JSON_TEXT": "json",
}


def plain(value):
    if isinstance(value, datetime):
        assert value.utcoffset().total_seconds() == 0
        return value.strftime("%Y-%m-%dT%H:%M:%SZ")
    if isinstance(value, Decimal):
        return str(value)
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


@pytest.mark.parametrize("table", TABLES)
def test_each_format_has_the_same_rows_and_the_manuals_columns(ledgers, real, table, monkeypatch):
    monkeypatch.setattr(methods, "_CHUNK_ROWS", 100)
    monkeypatch.setattr(parquet, "_LOOSE_BATCHES", 2)
    monkeypatch.setattr(parquet, "_ROW_GROUP_BYTES", 500_000)
    path = ledgers / "pubnet/ledger-63092982.xdr.gz"
    export(table, path, "-o", "one.parquet")
    found = pq.read_table("one.parquet")
    whole = pq.read_table(real / "pubnet" / table)
    assert len(found) and found == whole[: len(found)] == read_arrow(open_source(path), table).read_all()
    expected = [{name: plain(value) for name, value in row.items()} for row in found.to_pylist()]
    assert json_lines(export(table, path)) == expected
    export(table, path, "-o", "one.CSV")
    with open("one.CSV", newline="", encoding="utf-8") as file:
        for ours, theirs in zip(csv.DictReader(file), expected, strict=True):
            texts = {name: json.dumps(v) if isinstance(v, int) else v or "" for name, v in theirs.items()}
            assert ours | {"memo": ""} == texts | {"memo": ""}

    empty = read_arrow(Bytes(encode(emulated(1, txs=0))), table).read_all()
    assert empty.schema == found.schema and len(empty) == (table == "ledgers")
    manual = (Path(__file__).parents[2] / "docs/export.md").read_text().split(f"### {table}\n")[1].split("\n#")[0]
    cells = re.findall(r"(?m)^\| (`.*?) \| (\w+) \|", manual)
    documented = [(name, kind) for names, kind in cells for name in re.findall(r"`(\w+)`", names)]
    assert documented == [
        (column.name, TYPES.get(column.form.name, column.form.name.lower())) for column in TABLES[table].columns
    ]


def paying(amount):
    party = u32(18) + ZERO + ZERO
    topics = [values.symbol("transfer"), party + key("alice"), party + key("bob")]
    return emit(topics, u32(10) + amount.to_bytes(16, signed=True))


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.jsonl"])
def test_any_i128_is_exact_and_can_be_summed(name):
    amounts = [MAX, MAX, MIN, -1, MAX]
    export("transfers", saved(Ledgers().close(T0, *map(paying, amounts)).ledgers), "-o", name)
    table = (
        "read_csv('t.csv', types = {'amount': 'VARCHAR', 'amount_text': 'VARCHAR'})" if name == "t.csv" else f"'{name}'"
    )
    found = f"FROM {table} WHERE kind = 'transfer'"
    assert query(f"SELECT amount_text::HUGEINT {found}") == [(amount,) for amount in amounts]
    assert query(f"SELECT sum(amount_text::BIGNUM)::VARCHAR {found}") == [(str(sum(amounts)),)]


def test_amounts_are_numbers_up_to_38_digits():
    amounts = [9, 10, 10**38 - 1, -(10**38) + 1, 10**38, -(10**38), 2**64, -(2**64), -(2**63) - 1]
    (ledger,) = read(Ledgers().close(T0, *map(paying, amounts)).source())
    table = ledger.table("transfers", accounts=address("bob"))
    assert table["amount"].to_pylist() == [amount if abs(amount) < 10**38 else None for amount in amounts]
    assert table["amount_text"].to_pylist() == list(map(str, amounts))
    assert table.to_pandas()["amount"][:2].sum() == 19
    export("transfers", saved(Ledgers().close(T0, *map(paying, amounts[:2])).ledgers), "-o", "t.parquet")
    assert query("SELECT amount FROM 't.parquet' WHERE kind = 'transfer' ORDER BY amount DESC") == [(10,), (9,)]


def test_different_memos_give_different_rows():
    texts = b"\xfe1", rb"\xfe1", "fe31", "\n", r"\n", "=1", "'=1", "5", "", b"\xed\xa0\x80", b"\xc0\x80", "\U0010ffff"
    memos = [*map(sdk.TextMemo, texts), sdk.IdMemo(5), sdk.HashMemo(key("a")), sdk.ReturnHashMemo(key("a")), None]
    drafts = [classic.draft(sdk.BumpSequence(99), b"", [], memo=memo) for memo in memos]
    source = saved([classic.Chain(b"memos").close(T0, drafts)])
    for rows in (
        csv.DictReader(io.StringIO(export("transactions", source, "--format", "csv"))),
        json_lines(export("transactions", source)),
        map(asdict, classic.ledger_of(*drafts)),
    ):
        assert len({(row["memo_type"], row["memo"]) for row in rows}) == len(memos)
    assert [(tx.memo_type, tx.memo) for tx in classic.ledger_of(*drafts[:2], *drafts[9:12], drafts[-2])] == [
        ("bytes", b"\xfe1"),
        ("text", r"\xfe1"),
        ("bytes", b"\xed\xa0\x80"),
        ("bytes", b"\xc0\x80"),
        ("text", "\U0010ffff"),
        ("return", key("a")),
    ]


def test_text_stays_text_in_csv_and_a_negative_amount_a_number():
    memos = {"=1+1": "'=1+1", "-5": "'-5", " @x": "' @x", 'a,"b"': 'a,"b"', "\r\n\x1b[2J": r"\r\n\x1b[2J", "é": "é"}
    memos["\x9b2J\u2028\u202e\U000e0001"] = r"\x9b2J\u2028\u202e\U000e0001"
    payment = sdk.Payment(sdk.MuxedAccount(address("bob"), 2**64 - 1), sdk.Asset.native(), "1")
    drafts = [classic.draft(payment, b"", [], memo=sdk.TextMemo(memo)) for memo in memos]
    chain = classic.Chain(b"memos")
    source = saved([chain.close(T0, drafts), chain.close(T0, [Ledgers().draft(paying(-7))])])
    rows = csv.DictReader(io.StringIO(export("transfers", source, "--format", "csv")))
    *paid, negative = (row for row in rows if row["kind"] == "transfer")
    assert [row["memo"] for row in paid] == list(memos.values()) and negative["amount"] == "-7"
    lines = export("transfers", source)
    assert lines.replace("\n", "").isprintable() and '"é"' in lines
    exact = [row for row in json_lines(lines) if row["muxed_id"] == str(2**64 - 1)]
    assert [row["memo"] for row in exact] == list(memos)


def test_odd_events_and_times_are_exported():
    deep = (u32(16) + ONE + ONE) * 1400 + values.VOID
    events = [emit([], values.VOID), emit([deep], u32(14) + ONE + b"\xff\0\0\0")]
    export("events", saved(Ledgers().close(T0, *events).close(2**63, events[0]).ledgers), "-o", "odd.parquet")
    assert pq.read_table("odd.parquet", columns=["close_time", "topics", "data"]).to_pydict() == {
        "close_time": [datetime.fromtimestamp(T0, UTC)] * 2 + [None],
        "topics": ["[]", "[" + '{"vec":[' * 1400 + '"void"' + "]}" * 1400 + "]", "[]"],
        "data": ['"void"', r'{"string":"\\xff"}', '"void"'],
    }


def test_filters_give_what_sql_does(ledgers, real):
    def table(name):
        return f"(FROM '{real}/pubnet/{name}/*.parquet' WHERE ledger = 63092982)"

    ((account, token),) = query(
        f"""SELECT recipient, contract FROM {table("transfers")} WHERE kind = 'transfer' AND recipient[1] = 'G'
        AND tx_hash IN (SELECT tx_hash FROM {table("operations")} WHERE type = 'payment') LIMIT 1"""
    )
    ((stores,),) = query(f"SELECT min(after->>'$.data.contract_data.contract') FROM {table('changes')}")
    owned = f"(coalesce(after, before)->>'$.data.contract_data.contract') = '{stores}'"
    touched = f"""(SELECT position, operation FROM {table("events")} WHERE contract = '{stores}'
        UNION SELECT position, operation FROM {table("changes")} WHERE {owned})"""
    aimed = f"(source = '{account}' OR contains(body, '\"destination\":\"{account}'))"
    for name, filters, where in [
        ("transfers", {"contracts": token}, f"contract = '{token}'"),
        ("transfers", {"accounts": account}, f"'{account}' IN (sender, recipient)"),
        ("events", {"contracts": [token]}, f"contract = '{token}'"),
        ("events", {"accounts": account}, f"contains(topics, '{account}')"),
        ("changes", {"contracts": stores}, owned),
        ("operations", {"contracts": stores}, f"(position, index) IN {touched}"),
        ("operations", {"accounts": account}, aimed),
        ("transactions", {"contracts": stores}, f"position IN (SELECT position FROM {touched})"),
        ("transactions", {"accounts": account}, f"hash IN (SELECT tx_hash FROM {table('operations')} WHERE {aimed})"),
    ]:  # fmt: skip
        found = read_arrow(open_source(ledgers / "pubnet/ledger-63092982.xdr.gz"), name, **filters).read_all()
        expected = [position for (position,) in query(f"SELECT position FROM {table(name)} WHERE {where}")]
        assert expected and sorted(found["position"].to_pylist()) == sorted(expected), (name, filters)


def test_pandas_polars_and_duckdb_take_the_reader():
    import duckdb
    import pandas
    import polars

    data = encode(Ledgers().close(T0, paying(10**30)).close(T0 + 5, paying(-3)).ledgers)

    def reader(data=data):
        return read_arrow(Bytes(data), "transfers", accounts=address("bob"))

    with duckdb.connect() as db:
        db.register("transfers", reader())
        assert db.sql("SELECT sum(amount::HUGEINT) FROM transfers").fetchall() == [(10**30 - 3,)]
    for frame in (pandas.DataFrame.from_arrow(reader()), reader().read_pandas(), polars.DataFrame(reader())):
        assert list(frame["amount"]) == [10**30, -3]
        assert frame["close_time"][1] == datetime.fromtimestamp(T0 + 5, UTC)
    with pytest.raises(DataError, match="ledger 3"):
        reader(data.replace((-3).to_bytes(16, signed=True), bytes(16))).read_all()
    with pytest.raises(UsageError, match="'payments' is not a table"):
        read_arrow(Bytes(data), "payments")
