import json

import pytest

from muster.experiments.perf import templates
from muster.experiments.perf.go_template import GoTemplate
from muster.experiments.perf.templates import Template
from muster_core.model.errors import BadInput

VARIABLES = {"size": 3, "mode": "all", "zero": 0, "empty": ""}
RENDERED_AT_7 = {
    "{{.Index}}-{{ .size }}": "7-3",
    "{{AddInt 1 2 (DivideInt .Index .size)}}": "5",
    "{{MultiplyInt (SubtractInt 2 .Index) 1.5}} {{Mod .Index .size}} {{Mod -7 3}}": "-7 1 -1",
    "{{DivideFloat .Index 2}} {{AddFloat 1 1}} {{Int 2.9}} {{JSON .mode}}": '3.5 2 2 "all"',
    "{{if .zero}}a{{else if .empty}}b{{else if .absent}}{{AddInt 0 .absent}}{{else}}d{{end}}!": "d!",
    '{{if eq .mode "one" "all"}}{{if lt .Index 7}}a{{else}}b{{end}}{{end}}': "b",
    "a \n{{- .size -}} \n b{{/* note */}}": "a3b",
    "{{.absent}}": "<no value>",
}


@pytest.mark.parametrize("text", RENDERED_AT_7)
def test_go_templates(text):
    assert GoTemplate(text, VARIABLES).render(7) == RENDERED_AT_7[text]


@pytest.mark.parametrize(
    "value",
    [
        "{{.Index}}",
        "'{{.Index}}'",
        "100% {{SubtractInt 5 .Index}}",
        "{key-{{.Index}}: {{Mod .Index 3}}}",
        "0{{.Index}}",
        "1.{{.Index}}",
        "{{.Index}}{{.Index}}",
        "{{.Index}}e1",
        "{{DivideFloat .Index 4}}",
        "{{eq .Index 3}}",
        "{{if Mod .Index 2}}[{{.Index}}]{{else}}even{{end}}",
        "739182645000000",
        "a # {{.Index}}",
    ],
)
def test_substitution_gives_what_parsing_gives(value):
    template = Template(f"spec:\n  x: {value}", "test", {}, kind="Pod", labels={"n": "{{.Index}}"})
    assert list(map(json.loads, template.bodies(range(12)))) == [
        template.manifest(index) for index in range(12)
    ]


def test_yaml_is_not_parsed_once_a_pod(monkeypatch):
    calls = []
    parse = templates.parse_documents
    monkeypatch.setattr(templates, "parse_documents", lambda *given: calls.append(1) or parse(*given))
    text = "metadata:\n  name: p-{{.Index}}\nspec:\n  priority: {{DivideInt .Index .size}}"
    template = Template(text, "test", VARIABLES, kind="Pod")
    last = json.loads(template.bodies(range(1000))[-1])
    assert (last["metadata"]["name"], last["spec"]["priority"], len(calls) <= 3) == ("p-999", 333, True)


def test_fields_are_read_without_regard_to_case_but_labels_keep_theirs():
    manifest = Template(
        "{Metadata: {labels: {Team: A}}, spec: {NodeName: a}}", "test", {}, kind="Pod"
    ).manifest(0)
    assert (manifest["metadata"]["labels"], manifest["spec"]) == ({"Team": "A"}, {"nodeName": "a"})


@pytest.mark.parametrize(
    "text",
    [
        "{{range .x}}",
        "{{if .x}}",
        "{{end}}",
        "a: {{.x",
        "a: {{DivideInt 1 .Index}}",
        "a: {{Mod (1}}",
        "kind: Node",
        "[]",
    ],
)
def test_a_wrong_template_names_its_file(text):
    with pytest.raises(BadInput, match=r"^pod\.yaml: "):
        Template(text, "pod.yaml", {}, kind="Pod")
