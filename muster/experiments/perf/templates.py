"""Makes objects from a template: YAML is parsed once, and each index is substituted into the JSON."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from muster.experiments.perf.go_template import Expression, GoTemplate
from muster.inputs.documents import brief, parse_documents
from muster_core.model.errors import BadInput
from muster_core.model.resources import BY_KIND, Manifest, Resource

# An integer is typed by YAML the same way whatever its digits, so these can stand in for any.
_MARK = 739_182_645_000_000
_MARKS = re.compile(rb"739182645([0-9]{6})")
_FREE_FORM = {"labels", "annotations", "nodeSelector", "matchLabels", "selector", "requests", "limits"}
_FREE_FORM |= {"capacity", "allocatable", "overhead"}

_Renderer = Callable[[int], bytes]


class Template:
    """`labels` are added to every object; their values are templates too."""

    def __init__(
        self,
        text: str,
        source: str,
        variables: Mapping[str, Any],
        *,
        namespace: str = "",
        labels: Mapping[str, str] | None = None,
        kind: str = "",
    ) -> None:
        self._source = source
        self._namespace = namespace
        self._kind = kind
        self._renderers: dict[tuple[str | Expression, ...], _Renderer] = {}
        with self._errors():
            self._template = GoTemplate(text, variables)
            self._labels = {key: GoTemplate(value, variables) for key, value in (labels or {}).items()}
            first = self.manifest(0)
        self.resource: Resource = BY_KIND[first["apiVersion"], first["kind"]]
        self.namespace: str = first["metadata"]["namespace"] if self.resource.namespaced else ""

    def bodies(self, indexes: range) -> list[bytes]:
        with self._errors():
            if self._template.branches_on_index:
                return [self._renderer(index)(index) for index in indexes]
            return list(map(self._renderer(indexes.start), indexes))

    def manifest(self, index: int) -> Manifest:
        """The plain way, which parses YAML."""
        labels = {key: value.render(index) for key, value in self._labels.items()}
        return self._parse(self._template.render(index), labels)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, ArithmeticError) as error:
            raise BadInput(f"{self._source}: the template fails: {error}") from None

    def _renderer(self, index: int) -> _Renderer:
        parts = tuple(self._template.parts(index))
        if parts not in self._renderers:
            self._renderers[parts] = self._substituting(index) or self._parsing
        return self._renderers[parts]

    def _parsing(self, index: int) -> bytes:
        return msgspec.json.encode(self.manifest(index))

    def _substituting(self, index: int) -> _Renderer | None:
        """Parses once, and then formats each index into the JSON: 2.6 µs a pod, where parsing takes 170.

        Without that, making pods would cost more than scheduling them. Returns None when substitution
        would not give what parsing gives.
        """
        expressions: list[Expression] = []

        def marked(template: GoTemplate) -> str:
            text = ""
            for part in template.parts(index):
                if not isinstance(part, str):
                    expressions.append(part)
                text += part if isinstance(part, str) else str(_MARK + len(expressions) - 1)
            return text

        text, labels = marked(self._template), {key: marked(value) for key, value in self._labels.items()}
        if any(type(expression(index)) is not int for expression in expressions):
            return None
        pieces = _MARKS.split(msgspec.json.encode(self._parse(text, labels)))
        numbers = [int(number) for number in pieces[1::2]]
        if set(numbers) != set(range(len(expressions))):
            return None
        holes = [expressions[number] for number in numbers]
        form = b"%d".join(piece.replace(b"%", b"%%") for piece in pieces[::2])

        def render(index: int) -> bytes:
            return form % tuple([hole(index) for hole in holes])

        return render if render(index) == self._parsing(index) else None

    def _parse(self, text: str, labels: dict[str, str]) -> Manifest:
        documents = parse_documents(text, self._source)
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise BadInput(f"{self._source}: a template must hold one object")
        manifest: Manifest = _with_usual_case(documents[0])
        if self._kind:
            manifest = {"apiVersion": "v1", "kind": self._kind} | manifest
        api_version, kind = str(manifest.get("apiVersion")), str(manifest.get("kind"))
        resource = BY_KIND.get((api_version, kind))
        if resource is None or kind != (self._kind or kind):
            problem = f"expected a {self._kind}" if self._kind else "Muster does not model it"
            raise BadInput(f"{self._source}: kind {brief(kind)} of {brief(api_version)}: {problem}")
        metadata = manifest["metadata"] = dict(manifest.get("metadata") or {})
        if resource.namespaced:
            metadata["namespace"] = self._namespace or metadata.get("namespace") or "default"
        if labels:
            metadata["labels"] = dict(metadata.get("labels") or {}) | labels
        return manifest


def _with_usual_case(value: Any) -> Any:
    """Upstream reads templates without regard to case, and some of them capitalise a field."""
    if isinstance(value, list):
        return [_with_usual_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = ((key[:1].lower() + key[1:], item) for key, item in value.items())
    return {key: item if key in _FREE_FORM else _with_usual_case(item) for key, item in fields}
