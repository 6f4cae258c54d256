import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from starflow.model.known import KnownFacts, Links

rows = st.sampled_from([0, 1, 2, 5, 2**30])
facts = st.lists(st.tuples(rows, st.sampled_from([-1, 3, 4, 2**30]), rows), max_size=12)


def links(some):
    return Links(*np.array(some, np.int32).reshape(-1, 3).T)


@given(facts, facts, facts)
def test_known_facts_are_a_sorted_set(learned, others, asked):
    known = KnownFacts.of(links(learned), [links(others)])
    assert list(zip(*known.links, strict=True)) == sorted({*learned, *others})
    assert list(known.holds(links(asked))) == [fact in learned + others for fact in asked]
    assert list(known.holds(links(asked), learned=True)) == [fact in learned for fact in asked]
