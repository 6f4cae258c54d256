"""An example plugin: triples from a SQLite query."""

import sqlite3
from contextlib import closing
from pathlib import Path

import starflow

READS = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)


class Sqlite(starflow.Adapter):
    """Triples from a SQLite database."""

    name = "sqlite"

    path: Path
    """The database, which is only read."""
    query: str = "SELECT head, relation, tail FROM triples"
    """A SELECT of three columns: head, relation and tail."""

    def read(self) -> starflow.Triples:
        try:
            with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)) as database:
                # Even a read-only database lets ATTACH and VACUUM INTO write other files.
                database.set_authorizer(
                    lambda action, *_: sqlite3.SQLITE_OK if action in READS else sqlite3.SQLITE_DENY
                )
                rows = database.execute(self.query).fetchall()
        except sqlite3.Error as error:
            raise starflow.StarflowError(f"{self.path}: {error}; check `query`") from error
        if rows and len(rows[0]) != 3:
            raise starflow.StarflowError(f"{self.key}: `query` must select three columns")
        whole = [row for row in rows if None not in row]
        self.reading.skip("has a NULL", len(rows) - len(whole))
        return starflow.Triples(whole)


@starflow.hookimpl
def starflow_adapters() -> list[type[starflow.Adapter]]:
    return [Sqlite]
