from pathlib import Path

import pytest

import planted
from starflow.testing import AdapterContract


class Table(AdapterContract):
    __test__ = False

    def __init_subclass__(cls):
        cls.__test__ = True

    @pytest.fixture
    def options(self, write):
        return {"path": write(getattr(self, "file", "data.tsv"), planted.table(self.rows))}


def test_the_kit_leaves_a_real_file_alone(write, tmp_path_factory):
    kit, path = AdapterContract(), write("real.tsv", planted.table(planted.graph()))
    kit.adapter = "triples"
    for content in (None, b"junk"):
        kit.test_an_unusable_input_is_a_starflow_error({"path": path}, content, tmp_path_factory)
    assert Path(path).read_text() == planted.table(planted.graph())


class TestTriples(Table):
    adapter, rows = "triples", planted.graph()


class TestRdf(Table):
    adapter, file = "triples", "data.nt"
    rows = [(*(f"<urn:x:{name}>" for name in fact), ".") for fact in planted.graph()]


class TestText(Table):
    adapter, rows = "text", planted.texts()


class TestRatings(Table):
    adapter, rows = "ratings", planted.ratings()


class TestGraph(Table):
    adapter, rows = "graph", planted.edges()


class TestFeatures(Table):
    adapter, rows = "features", [(f"person{i}", f"born in {i % 5}") for i in range(50)]

    @pytest.fixture(autouse=True)
    def facts(self, write):
        self.before = [{"triples": {"path": write("facts.tsv", planted.table(planted.graph()))}}]
