"""Lines and tables, read in one place for all the adapters."""

from starflow_plugins.reading.files import File, ending, opened, unpacked
from starflow_plugins.reading.formats import LIST_SEPARATOR, detect_format
from starflow_plugins.reading.lines import Lines, read_lines
from starflow_plugins.reading.schema import Columns, Guess, TableOptions, TableSchema
from starflow_plugins.reading.tables import Table, read_tables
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
    "detect_format",
    "ending",
    "opened",
    "read_lines",
    "read_tables",
    "read_xml",
    "unpacked",
]
