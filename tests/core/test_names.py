import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from starflow.core.strings import NameIndex
from starflow.data.names import buffers, from_buffers

names = st.lists(st.text("ab\0é", max_size=3) | st.text(max_size=20), max_size=30)


@given(st.lists(st.tuples(names, st.booleans()), max_size=6))
def test_codes_are_those_of_a_dict(batches):
    index, naive = NameIndex(), {}
    for batch, add in batches:
        expected = [naive.setdefault(n, len(naive)) if add else naive.get(n, -1) for n in batch]
        assert index.codes(*buffers(pa.array(batch, pa.large_string())), add).tolist() == expected
        assert [index.code(name) for name in batch] == expected
    assert from_buffers(*index.buffers()).to_pylist() == list(naive)
