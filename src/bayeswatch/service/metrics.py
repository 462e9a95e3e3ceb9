"""Prometheus metrics. Label values are constants, never text from a request."""

from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from bayeswatch.errors import ServiceError
from bayeswatch.service.store.base import NetworkStore

MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
"""The environment variable that names the directory in which workers share their metrics."""

_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


class ServiceMetrics:
    def __init__(self, store: NetworkStore, is_worker: bool) -> None:
        """If `is_worker`, report the sums over all workers of the service, and otherwise this server's values."""
        self._registry = CollectorRegistry()
        self._registry.register(_StoreCollector(store))
        registry = None if is_worker else self._registry
        if is_worker:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        else:
            ProcessCollector(registry=registry)

        def create_gauge(name: str, description: str) -> Gauge:
            metric = Gauge(f"bayeswatch_{name}", description, registry=registry, multiprocess_mode="livesum")
            metric.set(0)  # In multiprocess mode, it starts from the value of an earlier process with the same pid.
            return metric

        self.calls = create_gauge("calls", "Calls in progress.")
        self.slow_calls = create_gauge("slow_calls", "Slow calls that hold or wait for a compute slot.")
        self.loaded_networks = create_gauge("loaded_networks", "Networks in memory.")
        labels = ("protocol", "call", "outcome")
        histogram = Histogram("bayeswatch_call_seconds", "Call latency.", labels, registry=registry, buckets=_BUCKETS)
        self._get_histogram = cache(histogram.labels)

    def record_call(self, protocol: str, call_name: str, error_type: type[Exception] | None, seconds: float) -> None:
        self._get_histogram(protocol, call_name, "ok" if error_type is None else error_type.__name__).observe(seconds)

    def render_text(self) -> bytes:
        return generate_latest(self._registry)


class _StoreCollector(Collector):
    def __init__(self, store: NetworkStore) -> None:
        self._store = store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            totals = self._store.get_totals()
        except ServiceError:
            totals = None
        yield GaugeMetricFamily("bayeswatch_store_up", "Whether the store can be read.", totals is not None)
        if totals is not None:
            yield GaugeMetricFamily("bayeswatch_stored_networks", "Networks in the store.", totals.networks)
            yield GaugeMetricFamily("bayeswatch_stored_bytes", "Total size of stored networks.", totals.bytes)
