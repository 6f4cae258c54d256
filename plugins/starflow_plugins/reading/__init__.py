"""Lines and tables, read in one place for all the adapters.

    files ─▶ lines ─▶ fields ─▶ rows ─┐
    Python, Parquet, JSON ─▶ columns ─┴─▶ reader ─▶ tables, by role

`layout`, `dialects` and `roles` work out from the first rows what the adapter's `schema` asks for.
"""

from starflow_plugins.reading.cells import LIST_SEPARATOR, as_cells, unbracketed
from starflow_plugins.reading.files import File, ending, opened, unpacked
from starflow_plugins.reading.formats import detect_format
from starflow_plugins.reading.lines import Lines, read_lines
from starflow_plugins.reading.reader import read_tables
from starflow_plugins.reading.schema import Columns, Guess, TableOptions, TableSchema
from starflow_plugins.reading.tables import Table
from starflow_plugins.reading.xml import read_xml

__all__ = [
    "LIST_SEPARATOR",
    "Columns",
    "File",
    "Guess",
    "Lines",
    "Table",
    "TableOptions",
    "TableSchema",
    "as_cells",
    "detect_format",
    "ending",
    "opened",
    "read_lines",
    "read_tables",
    "read_xml",
    "unbracketed",
    "unpacked",
]
