"""What the pages say, read over plain HTTP. test_browser.py looks at them."""

import html
import os
import re
import signal
import time
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlencode, urljoin

import pytest

from headerlast.consumers import Store
from headerlast.consumers.api.site import ledgers, meters
from headerlast.consumers.api.site.chart import Bar, Chart
from headerlast.producers.emulator import values
from tests.support import site
from tests.support.building import DAY, MAX, T0, Bytes, Ledgers, address, contract, encode, reading, run_ingest
from tests.support.processes import await_line, cli, started, wait_until
from tests.support.serving import http, served
from tests.support.site import DEVICE

DEVICE_PAGE = "device/water?" + urlencode({"device": DEVICE})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    site.fill(db := tmp_path_factory.mktemp("site") / "store.db")
    return db


@pytest.fixture(scope="module")
def url(store):
    with served(store) as url:
        yield f"{url}/"


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def page(url, status=200):
    reply = http.get(url, follow_redirects=True, headers={"Accept": "text/html"})
    assert (reply.status_code, reply.headers["Content-Type"]) == (status, "text/html; charset=utf-8"), url
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    return reply.text


def rows(markup, table):
    body = markup.partition(f'aria-label="{table}"')[2].partition("<tbody>")[2].partition("</tbody>")[0]
    return [list(map(words, re.findall(r"(?s)<td.*?</td>", row))) for row in body.split("<tr>")[1:]]


def all_rows(root, path, table):
    markup = page(root + path)
    following = re.search(r'rel="next" href="([^"]*)"', markup)
    return rows(markup, table) + (all_rows(root, html.unescape(following[1]), table) if following else [])


def test_every_view_shows_hostile_text_as_text_on_both_stores(db):
    site.fill(db)
    with served(db) as url:
        for path, shown in site.views(db).items():
            markup = http.get(f"{url}/{path}").text
            assert shown in words(markup), path
            assert not re.search(r"<img src=x|<script>|<svg onload|\u202e", markup), path


def test_a_meter_lists_every_device_once_with_those_that_need_attention_first(store, url):
    found = all_rows(url, "meter/water", "Devices")
    assert [row[2:] for row in found[:3]] == [
        ["never", "0.00", "silent now"],
        ["2026-01-01 00:00", "1.04", "silent now"],
        ["2026-01-03 12:00", "4.28", "silent 1 rejected"],
    ]
    assert [row[1] for row in found[3:]] == [f"Flat {number}" for number in range(60)]
    with Store(store) as opened:
        for month, end in (("2025-12", "2026-01"), ("2026-01", "2026-02")):
            total = sum(one.total for one in opened.volume(start=month, end=end, partial=True))
            assert f"Total in the month {total}" in words(page(f"{url}meter/water?month={month}"))
        days = opened.volume(by="day")
    drawn = re.findall(r"<title>(\d+) \w+: ([\d.]+)</title>", page(f"{url}meter/water"))
    assert drawn == [(str(day), str(sum(v.total for v in days if v.start.day == day))) for day in (30, 31, 1, 2, 3)]
    assert [row[0] for row in all_rows(url, "meter/water?q=+anna+SM", "Devices")] == ["gone"]
    assert rows(page(f"{url}meter/water?page=99"), "Devices") == found[50:]


def test_a_device_has_the_rows_of_the_command_and_marks_what_went_wrong(store, url):
    asked = {"from": "2026-01-01", "to": "2026-01-04", "by": "hour", "tz": "Asia/Kolkata"}
    markup = page(f"{url}{DEVICE_PAGE}&{urlencode(asked)}")
    download = http.get(url + re.search(r'formaction="([^"]*)"', markup)[1], params={"device": DEVICE} | asked)
    flags = [f"--{name}={value}" for name, value in asked.items()]
    assert download.text == cli("volume", DEVICE, "--db", store, "--partial", "--csv", *flags).stdout
    assert ",\"'=1+1" in download.text
    assert re.fullmatch(r'attachment; filename="[\w-]+\.csv"', download.headers["Content-Disposition"])
    totals = rows(markup, "Totals")
    assert (len(totals), sum(Decimal(row[1] or 0) for row in totals)) == (72, Decimal("4.28"))
    assert (markup.count('<svg class="silent"'), markup.count("<circle")) == (37, 1)
    rejected, silence = rows(markup, "What went wrong")
    assert rejected[:2] == ["2026-01-03 05:30:00", "rejected"]
    assert silence[:3] == ["2026-01-01 05:30:00", "silent", "no reading for 36 h, up to 2026-01-02 17:30:00"]
    assert [row[1] for row in rows(markup, "Single readings")] == ["1.09", "1.08", "1.07", "1.04"]
    assert re.findall(r'<li class="(\w+)">', markup) == ["silent", "rejected", "unseen"]
    assert "silent now" not in markup and "silent now" in page(f"{url}device/water?device=gone")
    december = html.unescape(re.search(r'href="([^"]*)">December', page(url + DEVICE_PAGE))[1])
    assert "Total in the range 4.06 " in words(page(url + december))


def test_a_search_leads_to_what_it_means(store, url):
    def lands(text):
        return http.get(f"{url}search", params={"q": text}, follow_redirects=True).url.path

    with Store(store) as opened:
        tx_hash = next(opened.transactions(address("bob"))).hash.hex()
    assert lands(f" {tx_hash.upper()} ") == f"/tx/{tx_hash}"
    assert lands(address("bob").lower()) == f"/account/{address('bob')}"
    assert lands(contract()) == f"/contract/{contract()}"
    assert lands("native").startswith("/contract/C")
    assert [lands(text) for text in ("Water", "anna", "never", DEVICE, "")] == [
        "/meter/water",
        *["/device/water"] * 3,
        "/",
    ]
    assert "The ledger 11" in words(page(f"{url}search?q=11")) and lands("59") == "/device/water"
    assert len(all_rows(url, "search?q=flat", "Devices")) == 60
    hidden = http.get(f"{url}search?q=anna", headers={"Via": "1.1 proxy"})
    assert "not searched at this address" in hidden.text
    assert "No device matches" in http.get(f"{url}meter/water?q=anna", headers={"Via": "1.1 proxy"}).text


def test_long_lists_are_paged_without_gap_or_repeat(store, url):
    with Store(store) as opened:
        events, sent = list(opened.events(contract())), list(opened.transactions(address("sender")))
    assert len(all_rows(url, f"contract/{contract()}", "Events")) == len(events) > 600
    short = [f"{one.hash.hex()[:6]}…{one.hash.hex()[-6:]}" for one in sent]
    listed = all_rows(url, f"account/{address('sender')}?show=transactions", "Transactions")
    assert [row[0] for row in listed] == short
    assert [row[0] for row in all_rows(url, "ledger/2", "Transactions")] == short[::-1][:62]


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("nothing/here/at/all", 404, "There is no page at this address."),
        ("meter/gas", 404, "Its meters are: water."),
        ("meter/water?month=2020-01", 404, "saw no ledger in that month"),
        ("meter/water?month=soon", 400, "'soon' is not a time"),
        ("meter/water?contract=x", 400, "not a valid contract address"),
        ("device/water", 400, "names no device"),
        ("device/water?device=%00%ff", 400, "is not in its list of devices"),
        (f"{DEVICE_PAGE}&from=2026-01-02&to=2026-01-01", 400, "the range is empty"),
        (f"{DEVICE_PAGE}&from=2020-01-01&by=hour", 400, "up to 1,000 periods"),
        (f"{DEVICE_PAGE}&from=2025-01-01T00:00:01", 404, "nearest range that can be answered is from=2025-01-01"),
        (f"{DEVICE_PAGE}&from=&to=&tz=&path=1&query=2&page=x&window=y", 200, "Total in the range 8.34"),
        ("device/water?device=never", 200, "Last reading never"),
        ("csv/water?device=gone&from=1971-01&by=15m", 404, "limit of 100,000 periods"),
        ("ledger/99", 404, "The archive holds ledgers 2 to 11."),
        ("ledger/-1", 400, "is not a ledger's sequence number"),
        (f"tx/{'0' * 64}", 404, "No transaction has the hash"),
        ("account/GABC", 400, "not a valid address"),
        (f"account/{address('bob')}?after=x", 400, "'x'"),
        (f"search?q={'a' * 201}", 400, "up to 200 characters"),
    ],
)
def test_a_refusal_is_explained(url, path, status, said):
    markup = page(url + path, status)
    assert said in words(markup)
    assert urljoin(url + path, re.search('<base href="(.*)">', markup)[1]) == url


def test_a_store_that_is_empty_stale_bare_or_gone_says_so():
    run_ingest(Bytes(encode([])), "store.db", archive=False)
    with served("store.db") as url:
        assert "holds no ledger yet" in page(url) and "holds no ledger yet" in page(f"{url}/meter/readings", 404)
        assert "Nothing was found" in page(f"{url}/search?q=x")
        run_ingest(Ledgers().close(int(time.time()) - 120).source(), "store.db")
        assert "stale" not in words(page(url)) and "keeps no transactions" in page(url)
        assert "Nothing in the ledgers has matched" in page(f"{url}/meter/readings")
        assert "keeps no archive" in page(f"{url}/account/{address('a')}", 404)
    with served("store.db", max_lag=60) as url:
        assert "The store is stale. Its last ledger closed 2 min ago" in words(page(f"{url}/ledger/2"))
        for suffix in ("", "-wal", "-shm"):
            Path(f"store.db{suffix}").unlink(missing_ok=True)
        assert "The store is unavailable." in page(url, 503) and "store.db" not in page(url, 503)


def test_a_large_meter_of_payments_hides_neither_silent_devices_nor_an_account(monkeypatch):
    monkeypatch.setattr(ledgers, "MANY_SERIES", 1)
    chain = Ledgers()
    chain.ledgers.append(chain.chain.close(T0, [chain.draft(reading("a", T0, 1)), site.payment(chain.builder.token)]))
    run_ingest(chain.close(T0 + 2 * DAY).source(), "store.db", meters=["readings", "inflow"])
    with served("store.db") as url:
        assert {row[0]: row[3] for row in rows(page(url), "Meters")} == {"readings": "1 silent", "inflow": "counting"}
        bob = page(f"{url}/search?q={address('bob')}")
        assert rows(bob, "Transfers")[0][1:6:2] == ["transfer", "native", "this one"]
        assert [rows(one, "Transfers")[0][2] for one in (bob, page(f"{url}/account/{address('alice')}"))] == [
            "+1.5000000",
            "-1.5000000",
        ]
        metered = html.unescape(re.search(r'href="([^"]*)">see it in the meters', bob)[1])
        assert rows(page(f"{url}/{metered}"), "Devices")[0][1:] == ["inflow", "native"]


def test_the_units_of_two_contracts_are_never_added():
    readings = reading("a", T0, MAX), reading("b", T0, MAX), reading("a", T0, 7, where="other")
    run_ingest(Ledgers().close(T0, *readings).source(), "store.db")
    with served("store.db") as url:
        assert "Total in the month 34,028,236,692,093,846,346,337,460,743,176.8211454" in words(
            page(f"{url}/meter/readings")
        )
        assert "Total in the month 0.0000007" in words(page(f"{url}/meter/readings?contract={contract('other')}"))
        assert "in several contracts" in page(f"{url}/device/readings?device={address('a')}", 404)
        assert len(rows(page(f"{url}/search?q={address('a')}"), "Devices")) == 2


def test_a_slow_survey_is_used_again_but_never_for_a_client_that_may_not_see_its_names(monkeypatch):
    monkeypatch.setattr(meters, "_SLOW_SECONDS", 0)
    chain = site.fill("store.db")
    with served("store.db") as url:
        assert "Anna" in page(f"{url}/meter/water")
        run_ingest(chain.close(T0 + 3 * DAY, site.used("gone", values.i128(1))).source(), "store.db")
        assert "through ledger 11" in page(f"{url}/meter/water")
        fresh = http.get(f"{url}/meter/water?q=anna", headers={"Via": "1.1 proxy"}).text
        assert "through ledger 12" in fresh and "No device matches" in fresh


@pytest.mark.parametrize("numbers", [[], [0], [-3, -1], [-5, 7], [Decimal("1e-38")], [MAX, 1]])
def test_any_values_fit_a_chart(numbers):
    chart = Chart([Bar("", "", number) for number in numbers])
    assert all(0 <= chart.y(number) <= 100 for number in [0, *numbers]) and 2 <= len(chart.grid) <= 7


def test_a_real_transaction_shows_what_the_command_does(pubnet_store):
    with Store(pubnet_store) as store, served(pubnet_store) as url:
        events = list(store.events("native", ["transfer"]))
        for tx_hash in {one.proven: one.tx_hash.hex() for one in events}.values():
            markup, lines = page(f"{url}/tx/{tx_hash}"), cli("tx", tx_hash, "--db", pubnet_store).stdout.splitlines()
            moved = [line for line in lines if re.match(r"(transfer|mint|burn|fee|refund) \d", line)]
            assert [(row[1].split()[0].replace(",", ""), row[-1]) for row in rows(markup, "Transfers")] == [
                (line.split()[1], "not proven" if line.endswith("(not proven)") else "proven") for line in moved
            ]
            assert all(one in markup for one in re.findall(r"\b[GC][A-Z2-7]{55}\b", "\n".join(lines)))
        largest = max(one.total for one in store.volume(contract="native"))
        assert rows(page(f"{url}/meter/transfers"), "Devices")[0][2] == f"{largest:,f}"


@pytest.mark.slow
def test_the_demo_serves_a_live_fleet_and_leaves_nothing_behind(tmp_path):
    with started("demo", "--serve", env=os.environ | {"TMPDIR": str(tmp_path)}) as demo:
        url = await_line(demo.stdout, "The page is at ")
        flags = [row[-1] for row in rows(page(f"{url}meter/power"), "Devices")]
        assert "stale" not in words(page(url)) and flags[0] == "silent now" and flags[5:] == [""] * 12
        tip = http.get(f"{url}status").json()["last_ledger"]
        wait_until(lambda: http.get(f"{url}status").json()["last_ledger"] > tip)
        demo.send_signal(signal.SIGINT)
        assert (demo.wait(60), demo.stderr.read(), list(tmp_path.iterdir())) == (0, b"", [])
