"""A custom kind that uses most of what a definition can say."""

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
WIDGETS = "/apis/example.com/v1/namespaces/default/widgets"
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def having(**properties):
    return {"type": "object", "properties": properties}


def list_of(items, list_type="atomic", *keys):
    keyed = {"x-kubernetes-list-map-keys": list(keys)} if keys else {}
    return {"type": "array", "items": items, "x-kubernetes-list-type": list_type} | keyed


SCHEMA = having(
    spec=having(
        size=INTEGER | {"minimum": 0, "maximum": 10, "default": 1},
        color=TEXT | {"enum": ["red", "blue"]},
        code=TEXT | {"pattern": r"^\pL+$", "maxLength": 8},
        since=TEXT | {"format": "date-time"},
        note=TEXT | {"nullable": True},
        port={"x-kubernetes-int-or-string": True, "anyOf": [INTEGER, TEXT]},
        source=having(url=TEXT, path=TEXT) | {"oneOf": [{"required": ["url"]}, {"required": ["path"]}]},
        parts=list_of(
            having(name=TEXT, count=INTEGER | {"default": 2}) | {"required": ["name"]}, "map", "name"
        ),
        tags=list_of(TEXT, "set"),
        steps=list_of(TEXT) | {"maxItems": 3},
        limits={"type": "object", "additionalProperties": INTEGER},
        whole=having(a=TEXT, b=TEXT) | {"x-kubernetes-map-type": "atomic"},
        retry=having(times=INTEGER, pause=INTEGER | {"default": 5}),
        extra=ANYTHING,
    ),
    status=having(
        size=INTEGER,
        phase=TEXT,
        conditions=list_of(having(type=TEXT, status=TEXT) | {"required": ["type"]}, "map", "type"),
    ),
)


def version(name="v1", schema=SCHEMA, **fields):
    return {"name": name, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}} | fields


def definition(kind, *versions, group="example.com", scope="Namespaced", **names):
    names = {"kind": kind, "plural": f"{kind.lower()}s"} | names
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "scope": scope, "names": names, "versions": list(versions or [version()])},
    }


def widgets():
    scale = {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}
    columns = [
        {"name": "Size", "type": "integer", "jsonPath": ".spec.size"},
        {"name": "Ready", "type": "string", "jsonPath": '.status.conditions[?(@.type=="Ready")].status'},
        {"name": "Part", "type": "string", "jsonPath": ".spec.parts[0].name", "priority": 1},
    ]
    return definition(
        "Widget",
        version("v1beta1", having(spec=having(size=INTEGER)), storage=False, deprecated=True),
        version(
            subresources={"status": {}, "scale": scale},
            additionalPrinterColumns=columns,
            selectableFields=[{"jsonPath": ".spec.color"}],
        ),
        version("v1alpha1", storage=False, served=False),
        shortNames=["wd"],
        categories=["gear"],
    )


def widget(name, metadata=None, **spec):
    metadata = {"name": name} | (metadata or {})
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec}
