"""Lines and tables, read in one place for all the adapters."""

from starflow_plugins.reading.files import ending, opened
from starflow_plugins.reading.layout import TableOptions, TableSchema
from starflow_plugins.reading.lines import Lines, TextFile, read_lines
from starflow_plugins.reading.tables import LIST_SEPARATOR, Table, read_tables
from starflow_plugins.reading.xml import read_xml

__all__ = [
    "LIST_SEPARATOR",
    "Lines",
    "Table",
    "TableOptions",
    "TableSchema",
    "TextFile",
    "ending",
    "opened",
    "read_lines",
    "read_tables",
    "read_xml",
]
