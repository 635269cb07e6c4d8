from muster_core.model.json_search import mentioning


def test_a_whole_key_or_string_is_found_and_a_part_of_one_only_if_asked():
    data = b'{"finalizers":["example.com/pod-group"]}'
    assert mentioning("finalizers")(data) and mentioning("example.com/pod-group")(data)
    assert not mentioning("pod-group")(data)
    assert mentioning("pod-group", whole=False)(data)
