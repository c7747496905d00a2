import contextlib
import json
import re
import resource
import shutil
import socket
import subprocess
from collections import Counter
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from headerlast.consumers import Store, Summary
from headerlast.consumers.api import metrics
from headerlast.producers import Emulator
from headerlast.stream.transport import Endpoint
from tests.conftest import missing
from tests.release.recorded import released_store
from tests.support.building import Bytes, address, emulated, encode
from tests.support.processes import await_line, json_lines, started
from tests.support.stores import contents

RULES = Path(__file__).parents[2] / "examples/alerts.yml"


def test_metrics_count_what_ingest_does_whatever_idle_clients_there_are():
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    chain = emulated(30, interval=3600)
    fleet = [address("mute"), *(device for _, device in Emulator(ledgers=5).totals("readings"))]
    Path("meters.toml").write_text(f'[meters.power]\nkind = "readings"\nmax_lateness = "1m"\ndevices = {fleet}\n')
    flags = "--metrics", 0, "--raw-retention", "5h", "--meters", "meters.toml", "--meter", "transfers", "--json"
    with started("ingest", "-", *flags, preexec_fn=few_descriptors) as ingest, contextlib.ExitStack() as idle:
        url = httpx.URL(await_line(ingest.stderr, "metrics on "))
        for _ in range(200):
            idle.enter_context(socket.create_connection((url.host, url.port)))
        ingest.stdin.write(encode([chain[0][:3], *chain]))
        reported = json_lines(b"".join(ingest.stdout.readline() for _ in chain).decode())
        text = httpx.get(url, timeout=60).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert set(re.findall(r"headerlast_\w+", RULES.read_text())) <= {sample.name for sample in samples}
    found = {
        " ".join((sample.name.removeprefix("headerlast_"), *sample.labels.values())): sample.value for sample in samples
    }
    status = contents("headerlast.db")["status"]
    assert (found["last_ledger"], found["close_to_commit_seconds_count"], found["aborted_ledgers_total"]) == (31, 30, 1)
    assert found["last_close_timestamp_seconds"] == status.last_close_time.timestamp()
    assert found["transactions_total"] == status.transactions
    assert found["readings_accepted_total"] == sum(line["readings"] for line in reported)
    assert found["readings_pruned_total"] == status.readings - status.raw_readings > 0
    assert found["lag_seconds"] > 0 == found["reconnects_total"]
    assert (
        found["meter_rejections_total power late"] == found["readings_rejected_total"] == status.rejected_readings > 0
    )
    assert found["silent_devices power"] == 1 and "silent_devices transfers" not in found
    by_meter = Counter()
    with Store("headerlast.db") as store:
        for volume in store.volume():
            by_meter[volume.meter] += volume.count
    assert {meter: found[f"meter_readings_total {meter}"] for meter in ("power", "transfers")} == by_meter


def test_an_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr(metrics, "_IDLE_SECONDS", 0.05)
    with contextlib.closing(metrics.Metrics(Endpoint.parse("0"), Bytes(b""), Summary(), "none.db")) as server:
        with socket.create_connection(("127.0.0.1", server.endpoint.port), timeout=60) as client:
            assert client.recv(1) == b""


HEALTHY = {
    'up{job="headerlast",instance="writer"}': "1x40",
    'headerlast_last_ledger{job="headerlast",instance="writer"}': "100+12x40",
    'headerlast_last_ledger{job="headerlast",instance="standby"}': "90x40",
    'headerlast_lag_seconds{job="headerlast",instance="writer"}': "3x40",
    'headerlast_lag_seconds{job="headerlast",instance="standby"}': "100+60x40",
    "headerlast_reconnects_total": "5x40",
    'headerlast_close_to_commit_seconds_bucket{le="1"}': "0+12x40",
    'headerlast_close_to_commit_seconds_bucket{le="5"}': "0+12x40",
    'headerlast_close_to_commit_seconds_bucket{le="+Inf"}': "0+12x40",
    'headerlast_meter_rejections_total{meter="power",reason="late"}': "4x40",
    'headerlast_silent_devices{meter="power"}': "0x40",
}
CASES = [
    (None, {}),
    ("Down", {'up{job="headerlast",instance="writer"}': "0x40"}),
    ("Stalled", {'headerlast_last_ledger{job="headerlast",instance="writer"}': "100x40"}),
    ("Behind", {'headerlast_lag_seconds{job="headerlast",instance="writer"}': "90x40"}),
    ("DevicesSilent", {'headerlast_silent_devices{meter="power"}': "2x40"}),
    ("SourceFlapping", {"headerlast_reconnects_total": "0+3x40"}),
    ("SlowCommits", {'headerlast_close_to_commit_seconds_bucket{le="1"}': "0x40"}),
    ("ReadingsRejected", {'headerlast_meter_rejections_total{meter="power",reason="late"}': "0+1x40"}),
    ("ReadingsRejected", {'headerlast_meter_rejections_total{meter="power",reason="order"}': "_x30 1x10"}),
]


def test_each_alert_fires_for_its_fault_alone():
    if not shutil.which("promtool"):
        missing("promtool is not installed")
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": series, "values": values} for series, values in (HEALTHY | fault).items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "35m",
                    "exp_samples": [{"labels": f'{{alertname="Headerlast{alert}"}}', "value": 1}] if alert else [],
                }
            ],
        }
        for alert, fault in CASES
    ]
    Path("cases.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", RULES], check=True)
    subprocess.run(["promtool", "test", "rules", "cases.yml"], check=True)


def test_a_scrape_does_not_migrate_an_older_store():
    before = Path(released_store("977d1fc/store", "old.db")).read_bytes()
    with contextlib.closing(metrics.Metrics(Endpoint("127.0.0.1", 0), Bytes(b""), Summary(), "old.db")) as served:
        served.stand_at(5, 0)
        assert "headerlast_last_ledger 5" in httpx.get(f"http://127.0.0.1:{served.endpoint.port}").text
    assert Path("old.db").read_bytes() == before
