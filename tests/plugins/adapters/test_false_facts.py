from starflow import Triples


def test_false_facts_share_the_codes_and_bring_no_names():
    false = [("b", "r", "a"), ("a", "r", "stranger"), ("b", "r", "a")]
    data = Triples([("a", "r", "b")], false=false)
    assert data.names["entity"].to_pylist() == ["a", "b"]
    assert (list(data.false_facts.head), list(data.false_facts.tail)) == ([1], [0])
    assert list(data.splits) == ["train"]
    assert Triples([("a", "r", "b")], false=false[1:2]).false_facts is None
