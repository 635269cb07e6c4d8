from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from muster.client.metrics import merge


def page(result, seconds):
    registry = CollectorRegistry()
    Counter("attempts", "Attempts.", ["result"], registry=registry).labels(result).inc()
    Histogram("wait_seconds", "Waits.", buckets=[1], registry=registry).observe(seconds)
    return generate_latest(registry).decode()


def test_equal_series_are_summed_and_a_silent_component_shows():
    pages = {"a": page("ok", 0.5), "b": page("ok", 2), "c": page('"no"\n', 3), "d": "", "e": None}
    families = list(text_string_to_metric_families(merge(pages).decode()))
    assert [family.type for family in families] == ["gauge", "counter", "histogram"]
    values = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert values == {
        **{("muster_component_up", name): name != "e" for name in pages},
        ("attempts_total", "ok"): 2,
        ("attempts_total", '"no"\n'): 1,
        ("wait_seconds_bucket", "1.0"): 1,
        ("wait_seconds_bucket", "+Inf"): 3,
        ("wait_seconds_count",): 3,
        ("wait_seconds_sum",): 5.5,
    }
