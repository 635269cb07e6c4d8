"""One Prometheus page for a whole cluster."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress

from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from muster.client.client import Client
from muster_core.rpc.transport import Unavailable

_TIMEOUT_S = 3.0


async def scrape(client: Client, components: Iterable[str]) -> bytes:
    pages: dict[str, str | None] = {}

    async def ask(name: str) -> None:
        pages[name] = None
        with suppress(Unavailable):
            pages[name] = await client.inspect(name, "metrics", timeout_s=_TIMEOUT_S) or ""

    await asyncio.gather(*map(ask, components))
    return merge(pages)


def merge(pages: Mapping[str, str | None]) -> bytes:
    """Sums equal series over the components' pages. None stands for a component that did not answer."""
    up = Metric("muster_component_up", "Whether the component answered this scrape.", "gauge")
    families = {up.name: up}
    totals: dict[tuple[str, str, tuple[tuple[str, str], ...]], float] = {}
    for component, page in pages.items():
        up.add_sample(up.name, {"component": component}, float(page is not None))
        for family in text_string_to_metric_families(page or ""):
            if family.name.endswith("_created"):
                continue  # start times, which make no sense summed
            families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            for sample in family.samples:
                series = family.name, sample.name, tuple(sorted(sample.labels.items()))
                totals[series] = totals.get(series, 0.0) + sample.value
    for (family_name, name, labels), value in totals.items():
        families[family_name].add_sample(name, dict(labels), value)
    return generate_latest(_Collected(families.values()))


class _Collected:
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families
