"""The Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tuner.db.database import Database, is_outage
from tuner.db.reading import queries
from tuner.db.tables import SweepRow, TrialRow
from tuner.states import State
from tuner_api import views


class Monitor(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        labels = ["route", "status"]
        self._requests = Histogram(
            "tuner_request_seconds", "Request latency.", labels, registry=self._registry
        )

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, int(status)).observe(seconds)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        try:
            stored = list(self._database_metrics())
        except Exception as error:
            if not is_outage(error):
                raise
            stored = []
        yield GaugeMetricFamily("tuner_database_up", "Whether the database answers.", bool(stored))
        yield from stored

    def _database_metrics(self) -> Iterator[Metric]:
        with self._database.reading() as session:
            cluster = views.Cluster.of(session)
            yield GaugeMetricFamily("tuner_engine_up", "Whether sweeps can run.", cluster.ready)
            yield GaugeMetricFamily("tuner_slots", "Slots in the cluster.", cluster.slots)
            yield GaugeMetricFamily("tuner_free_slots", "Slots that no trial holds.", cluster.free_slots)
            yield GaugeMetricFamily("tuner_gpus", "GPUs in the cluster.", cluster.gpus)
            yield GaugeMetricFamily("tuner_gpus_in_use", "GPUs that trials hold.", cluster.gpus_in_use)
            for name, table in (("sweeps", SweepRow), ("trials", TrialRow)):
                family = GaugeMetricFamily(f"tuner_{name}", f"Stored {name}.", labels=["state"])
                counts = queries.state_counts(session, table)
                for state in State:
                    family.add_metric([state], counts.get(state, 0))
                yield family
