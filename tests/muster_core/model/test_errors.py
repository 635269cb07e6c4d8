import pytest

from muster_core.model.errors import did_you_mean


@pytest.mark.parametrize(
    ("word", "hint"),
    [
        ("NodeAfinity", 'did you mean "NodeAffinity"?'),
        ("NODEPORTS", 'did you mean "NodePorts"?'),
        ("quota", ""),
    ],
)
def test_the_likeliest_name_is_suggested_only_if_it_is_close(word, hint):
    assert did_you_mean(word, ["NodePorts", "NodeAffinity"]) == hint
