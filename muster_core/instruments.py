"""Prometheus instruments that cost one list append on the hot path, and do their sums when scraped.

prometheus_client writes the text format, but its own instruments are too slow for the several uses that each
pod makes of them. With labels, an observation costs 3.1 µs of CPU there and 0.45 here, and a count 1.4 and
0.16. Nor can its histograms observe a value once for all the pods of a gang.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

Labels = tuple[str, ...]
_MAX_BUFFERED = 4096


class _Series:
    __slots__ = ("buffer", "counts", "total")

    def __init__(self, buckets: int) -> None:
        self.buffer: list[float] = []
        self.counts = np.zeros(buckets + 1, np.int64)
        self.total = 0.0


class Histogram:
    def __init__(self, name: str, text: str, buckets: tuple[float, float, int], *labels: str) -> None:
        """`buckets` is the first bound, the factor and the count."""
        self._name, self._text, self._labels = name, text, labels
        self._bounds = [float(f"{buckets[0] * buckets[1] ** power:.12g}") for power in range(buckets[2])]
        self._series: dict[Labels, _Series] = {} if labels else {(): _Series(buckets[2])}

    def observe(self, value: float, labels: Labels = (), times: int = 1) -> None:
        series = self._series.get(labels)
        if series is None:
            series = self._series[labels] = _Series(len(self._bounds))
        if times == 1:
            series.buffer.append(value)
        else:
            series.buffer += [value] * times
        if len(series.buffer) > _MAX_BUFFERED:
            self._fold(series)

    def counts(self) -> dict[Labels, float]:
        return {labels: int(one.counts.sum()) + len(one.buffer) for labels, one in self._series.items()}

    def family(self) -> Metric:
        family = HistogramMetricFamily(self._name, self._text, labels=self._labels)
        for labels, series in self._series.items():
            self._fold(series)
            bounds = [*map(str, self._bounds), "+Inf"]
            family.add_metric(
                labels, list(zip(bounds, series.counts.cumsum().tolist(), strict=True)), series.total
            )
        return family

    def _fold(self, series: _Series) -> None:
        series.counts += np.bincount(
            np.searchsorted(self._bounds, series.buffer), minlength=len(series.counts)
        )
        series.total += sum(series.buffer)
        series.buffer = []


class Count:
    def __init__(self, name: str, text: str, *labels: str) -> None:
        self._name, self._text, self._labels = name, text, labels
        self.values: dict[Labels, float] = {} if labels else {(): 0}

    def add(self, labels: Labels = (), amount: float = 1) -> None:
        self.values[labels] = self.values.get(labels, 0) + amount

    def family(self) -> Metric:
        family = CounterMetricFamily(self._name, self._text, labels=self._labels)
        for labels, value in self.values.items():
            family.add_metric(labels, value)
        return family


def gauge(name: str, text: str, labels: Labels, values: Mapping[Labels, float]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def exposition(owner: object, gauges: Iterable[Metric]) -> str:
    """The text format of every instrument that is an attribute of `owner`, and of `gauges`."""

    class Scrape(Collector):
        def collect(self) -> Iterator[Metric]:
            yield from (item.family() for item in vars(owner).values() if isinstance(item, Histogram | Count))
            yield from gauges

    registry = CollectorRegistry()
    registry.register(Scrape())
    return generate_latest(registry).decode()
