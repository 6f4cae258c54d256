"""Lines and tables, read in one place for all the adapters."""

from starflow_plugins.reading.layout import Shape, TableOptions
from starflow_plugins.reading.lines import Lines, ending, opened, read_lines
from starflow_plugins.reading.tables import LIST_SEPARATOR, Table, read_tables

__all__ = [
    "LIST_SEPARATOR",
    "Lines",
    "Shape",
    "Table",
    "TableOptions",
    "ending",
    "opened",
    "read_lines",
    "read_tables",
]
