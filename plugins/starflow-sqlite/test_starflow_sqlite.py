"""The plugin is installed, so starflow finds it by its entry point."""

import sqlite3
from contextlib import closing

import pytest

import starflow
from starflow.testing import AdapterContract


class TestSqlite(AdapterContract):
    adapter = "sqlite"

    @pytest.fixture
    def options(self, tmp_path):
        rows = [(i, f"plus{step}", (i + step) % 30) for i in range(30) for step in (1, 2, 3)]
        with closing(sqlite3.connect(tmp_path / "facts.db")) as database, database:
            database.execute("CREATE TABLE triples (head, relation, tail)")
            database.executemany("INSERT INTO triples VALUES (?, ?, ?)", [*rows, (1, None, 2)])
        return {"path": tmp_path / "facts.db"}

    def test_a_row_with_a_null_is_counted(self, options):
        read = starflow.run({"steps": [{"sqlite": options}]}).metrics["read"]["sqlite"]
        assert (read["used"]["train"], read["skipped"]["has a NULL"]["count"]) == (90, 1)

    def test_a_query_cannot_write(self, options, tmp_path):
        with pytest.raises(starflow.StarflowError, match="authoriz"):
            starflow.train("sqlite", **options, query=f"VACUUM INTO '{tmp_path}/copy.db'")
        assert not (tmp_path / "copy.db").exists()
