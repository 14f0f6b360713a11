"""The kiosk's Prometheus metrics."""

import shutil
from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgeclf_runtime import __version__
from edgeclf_runtime.kiosk.deployment.active_model import LoadedModel
from edgeclf_runtime.kiosk.publishers.senders import LiveSender
from edgeclf_runtime.kiosk.services.history import compute_accuracy_trend
from edgeclf_runtime.kiosk.services.insights import measure_recent_drift
from edgeclf_runtime.kiosk.services.kiosk import Kiosk
from edgeclf_runtime.kiosk.storage import image_files, outbox, queries
from edgeclf_runtime.kiosk.storage.database import open_reader
from edgeclf_runtime.kiosk.storage.records import Item
from edgeclf_runtime.kiosk.warning_kind import WarningKind

_DAY_COUNT = 7
_PUBLISHER_NAMES = (WarningKind.MQTT.value, WarningKind.WEBHOOK.value)
_LATENCY_BUCKET_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class Metrics(Collector):
    def __init__(self, kiosk: Kiosk, live_senders: Sequence[LiveSender] = ()) -> None:
        self._kiosk = kiosk
        self._live_senders = live_senders
        self._registry = CollectorRegistry()
        self._item_counter = Counter(
            "edgeclf_items", "Items since the start.", ("bin", "sure"), registry=self._registry
        )
        self._latency_histogram = Histogram(
            "edgeclf_item_seconds",
            "Time to classify and store an item.",
            buckets=_LATENCY_BUCKET_SECONDS,
            registry=self._registry,
        )
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def record_item(self, item: Item, latency_seconds: float) -> None:
        self._item_counter.labels(item.prediction.bin, str(item.prediction.sure).lower()).inc()
        self._latency_histogram.observe(latency_seconds)

    def render_text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        kiosk = self._kiosk
        loaded = kiosk.models.loaded
        status = kiosk.status.get_snapshot()
        with open_reader(kiosk.directory) as db:
            live_accuracy = queries.compute_live_accuracy(db, loaded.hash, kiosk.store.registry)
            days = queries.summarize_days(db, _DAY_COUNT)
            image_bytes = image_files.get_stored_bytes(db)
            unsent_counts = {name: outbox.count_events(db, name) for name in _PUBLISHER_NAMES}
            rejected_counts = {
                name: outbox.count_events(db, name, only_rejected=True) for name in _PUBLISHER_NAMES
            }
        trend = compute_accuracy_trend(kiosk)
        recent_accuracy = trend.recent.accuracy if trend.recent else None
        free_bytes = shutil.disk_usage(kiosk.directory.root).free
        lower_bound, upper_bound = live_accuracy.interval or (None, None)
        yield _create_info_gauge(kiosk.name, loaded)
        for name, description, value in (
            ("sorting", "1 while frames arrive and are processed.", status.is_sorting),
            ("spot_checks", "Sample size of the live accuracy.", live_accuracy.spot_check_count),
            ("live_accuracy", "Accuracy of sure predictions in spot checks.", live_accuracy.accuracy),
            ("live_accuracy_low", "Lower bound of its 95% interval.", lower_bound),
            ("live_accuracy_high", "Upper bound of its 95% interval.", upper_bound),
            (
                "recent_accuracy",
                "The same in the latest spot checks.",
                recent_accuracy,
            ),
            ("accuracy_dropped", "1 while the latest spot checks show a drop.", trend.has_dropped),
            ("picture_bytes", "Size of the stored images.", image_bytes),
            ("disk_free_bytes", "Free space on the data directory's disk.", free_bytes),
            ("mqtt_unsent_items", "Events that the broker has not acknowledged.", unsent_counts["mqtt"]),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"edgeclf_{name}", description, float(value))
        yield _create_labelled_gauge("unsent_events", "Events in the outbox.", "publisher", unsent_counts)
        yield _create_labelled_gauge(
            "rejected_events", "Those that were rejected.", "publisher", rejected_counts
        )
        dropped_counts = kiosk.store.outbox.dropped_counts
        yield _create_publisher_counter("dropped_events", "Events dropped by a full outbox.", dropped_counts)
        missed_counts = {sender.publisher.name.value: sender.missed_count for sender in self._live_senders}
        yield _create_publisher_counter(
            "missed_live_events", "Live events that were not sent.", missed_counts
        )
        fraction_by_day = {day.day: day.unsure_fraction for day in days if day.unsure_fraction is not None}
        yield _create_labelled_gauge("not_sure_share", 'Fraction of "not sure".', "day", fraction_by_day)
        flag_by_kind = {kind.value: kind in status.warnings for kind in WarningKind}
        drift = measure_recent_drift(kiosk)
        flag_by_kind[WarningKind.DRIFT.value] = drift is not None and drift.is_detected
        yield _create_labelled_gauge("warning", "1 while the warning is displayed.", "kind", flag_by_kind)


def _create_info_gauge(kiosk_name: str, loaded: LoadedModel) -> Metric:
    labels = {
        "kiosk": kiosk_name,
        "version": __version__,
        "model": loaded.hash or "",
        "backend": loaded.classifier.backend if loaded.classifier else "",
        "precision": loaded.classifier.precision if loaded.classifier else "",
    }
    gauge = GaugeMetricFamily("edgeclf_info", "The kiosk and its model.", labels=list(labels))
    gauge.add_metric(list(labels.values()), 1)
    return gauge


def _create_publisher_counter(name: str, description: str, counts: Mapping[str, int]) -> Metric:
    counter = CounterMetricFamily(f"edgeclf_{name}", description, labels=["publisher"])
    for publisher_name, count in counts.items():
        counter.add_metric([publisher_name], count)
    return counter


def _create_labelled_gauge(
    name: str, description: str, label_name: str, values: Mapping[str, float]
) -> Metric:
    gauge = GaugeMetricFamily(f"edgeclf_{name}", description, labels=[label_name])
    for label_value, value in values.items():
        gauge.add_metric([label_value], value)
    return gauge
