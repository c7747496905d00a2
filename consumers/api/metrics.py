"""Prometheus metrics of an ingest. None has a label, so their number is fixed."""

import math
import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, start_http_server
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from headerlast.consumers.store.writer import Committed
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.source import Source
from headerlast.stream.transport import Endpoint

_LATENCY_BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)
_COUNTED = {
    "transactions": "Transactions committed",
    "readings_accepted": "Readings added to the totals",
    "readings_rejected": "Readings rejected",
    "readings_pruned": "Raw readings deleted",
}


class Metrics(Collector):
    """Serves them from a thread of its own until it is closed."""

    def __init__(self, endpoint: Endpoint, source: Source, summary: Summary) -> None:
        if endpoint.port is None:
            raise UsageError("--metrics takes HOST:PORT or PORT")
        self._source, self._summary = source, summary
        self._close_time = math.nan
        registry = CollectorRegistry()
        registry.register(self)
        self._last = Gauge("headerlast_last_ledger", "The last ledger committed", registry=registry)
        self._last.set(math.nan)
        lag = Gauge("headerlast_lag_seconds", "Time since that ledger closed", registry=registry)
        lag.set_function(lambda: time.time() - self._close_time)
        self._latency = Histogram(
            "headerlast_close_to_commit_seconds",
            "From reading CLOSE to a durable commit",
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self._counters = [Counter(f"headerlast_{name}", about, registry=registry) for name, about in _COUNTED.items()]
        try:
            self._server, _ = start_http_server(endpoint.port, endpoint.host, registry)
        except OSError as error:
            raise UnavailableError(f"can't serve metrics on {endpoint}: {error.strerror}") from None
        self.endpoint = Endpoint(endpoint.host, self._server.server_port)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> list[CounterMetricFamily]:
        return [
            CounterMetricFamily(
                "headerlast_aborted_ledgers", "Ledgers that opened and did not commit", self._summary.aborted
            ),
            CounterMetricFamily(
                "headerlast_reconnects", "Tries again after losing the source", self._source.reconnects
            ),
        ]

    def stand_at(self, ledger: int, close_time: float) -> None:
        self._last.set(ledger)
        self._close_time = close_time

    def observe(self, committed: Committed) -> None:
        ledger = committed.ledger
        self.stand_at(ledger.sequence, ledger.close_time)
        self._latency.observe(committed.latency)
        counts = (
            ledger.transactions,
            committed.readings,
            committed.rejected_readings,
            committed.pruned_readings,
        )
        for counter, count in zip(self._counters, counts):
            counter.inc(count)
