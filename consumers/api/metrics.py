"""Prometheus metrics of an ingest. Labels name meters and reasons, never anything that a ledger chooses."""

import contextlib
import math
import socket
import threading
import time
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from headerlast.consumers.db.locations import Location, snapshot_as_it_is
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.query.audit import silent_devices
from headerlast.consumers.store.writer import Committed
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import HeaderlastError, UnavailableError, UsageError
from headerlast.stream.source import Source
from headerlast.stream.transport import Endpoint

_LATENCY_BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)
_COUNTED = {
    "transactions": "Transactions committed",
    "readings_accepted": "Readings added to the totals",
    "readings_rejected": "Readings rejected",
    "readings_pruned": "Raw readings deleted",
}
# Counting the silent devices reads every series, so scrapes share a count for this long.
_RECOUNT_SECONDS = 60
# Each connection costs a thread and a descriptor, which ingestion needs too.
_MAX_CONNECTIONS, _IDLE_SECONDS = 32, 10


class _Server(ThreadingHTTPServer):
    """When it is full, the oldest connection makes way. So idle clients can't keep a scrape out."""

    request_queue_size = 128

    def __init__(self, host: str, port: int, registry: CollectorRegistry) -> None:
        self.address_family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        self._open: dict[socket.socket, None] = {}
        self._closed_one = threading.Condition()
        super().__init__((host, port), MetricsHandler.factory(registry))

    def process_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(_IDLE_SECONDS)
        with self._closed_one:
            while len(self._open) >= _MAX_CONNECTIONS:
                with contextlib.suppress(OSError):
                    next(iter(self._open)).shutdown(socket.SHUT_RDWR)
                self._closed_one.wait()
            self._open[request] = None
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        with self._closed_one:
            request.close()
            self._open.pop(request, None)
            self._closed_one.notify()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that went away is not worth a traceback."""


class Metrics(Collector):
    """Serves them from a thread of its own until it is closed."""

    def __init__(self, endpoint: Endpoint, source: Source, summary: Summary, db: Location) -> None:
        if endpoint.port is None:
            raise UsageError("`metrics=` takes HOST:PORT or PORT")
        self._source, self._summary = source, summary
        self._ledger = self._close_time = math.nan
        self._db, self._silent, self._counted_at = db, dict[str, int](), -math.inf
        registry = CollectorRegistry()
        registry.register(self)
        for name, about, value in (
            ("last_ledger", "The last ledger committed", lambda: self._ledger),
            ("last_close_timestamp_seconds", "When that ledger closed", lambda: self._close_time),
            ("lag_seconds", "Time since that ledger closed", lambda: time.time() - self._close_time),
        ):
            Gauge(f"headerlast_{name}", about, registry=registry).set_function(value)
        self._latency = Histogram(
            "headerlast_close_to_commit_seconds",
            "From reading CLOSE to a durable commit",
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self._counters = [Counter(f"headerlast_{name}", about, registry=registry) for name, about in _COUNTED.items()]
        self._accepted = Counter("headerlast_meter_readings", "Readings added, by meter", ["meter"], registry=registry)
        self._rejected = Counter(
            "headerlast_meter_rejections", "Readings rejected, and why", ["meter", "reason"], registry=registry
        )
        try:
            self._server = _Server(endpoint.host, endpoint.port, registry)
        except OSError as error:
            raise UnavailableError(f"can't serve metrics on {endpoint}: {error.strerror}") from None
        threading.Thread(target=self._server.serve_forever, name="headerlast-metrics", daemon=True).start()
        self.endpoint = Endpoint(endpoint.host, self._server.server_port)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _silent_devices(self) -> GaugeMetricFamily:
        """They are counted in the store, on the thread of a scrape. While it can't be read, the last count stands."""
        if not math.isnan(self._ledger) and time.monotonic() >= self._counted_at + _RECOUNT_SECONDS:
            self._counted_at = time.monotonic()
            with contextlib.suppress(HeaderlastError), snapshot_as_it_is(self._db) as db:
                self._silent = {} if db.outdated else silent_devices(db, State.load(db))
        family = GaugeMetricFamily("headerlast_silent_devices", "Devices silent for over max_silence", labels=["meter"])
        for meter, count in self._silent.items():
            family.add_metric([meter], count)
        return family

    def collect(self) -> list[Metric]:
        return [
            self._silent_devices(),
            CounterMetricFamily(
                "headerlast_aborted_ledgers", "Ledgers that opened and did not commit", self._summary.aborted
            ),
            CounterMetricFamily(
                "headerlast_reconnects", "Tries again after losing the source", self._source.reconnects
            ),
        ]

    def stand_at(self, ledger: int, close_time: float) -> None:
        self._ledger, self._close_time = ledger, close_time

    def observe(self, committed: Committed) -> None:
        ledger = committed.ledger
        self.stand_at(ledger.sequence, ledger.close_time)
        self._latency.observe(committed.latency)
        counts = ledger.transactions, committed.readings, committed.rejected_readings, committed.pruned_readings
        for counter, count in zip(self._counters, counts):
            counter.inc(count)
        for meter, count in committed.readings_by_meter.items():
            self._accepted.labels(meter).inc(count)
        for (meter, reason), count in committed.rejected_by_reason.items():
            self._rejected.labels(meter, reason).inc(count)
