"""Telling a file's format from its first bytes."""

import re

from starflow import StarflowError
from starflow_plugins.reading.files import File

_COMMENTS = rb"(?:\s|[#%!][^\n]*\n)*+"
_XML = rb"\s*(?:<[?!][^<]*)*+\s*"
_FIRST_BYTES = {
    ".parquet": rb"PAR1[\x15\x19]",
    ".graphml": _XML + rb"<graphml",
    ".gexf": _XML + rb"<gexf",
    ".rdf": _XML + rb"<(\w+:)?RDF\b",
    ".ttl": _COMMENTS + rb"(@prefix|@base|PREFIX|BASE)\s+(\S*:\s*)?<[^>]*>[\s.]*+\S",
    ".pajek": _COMMENTS + rb"(?i:\*(network|vertices))\s",
    ".jsonld": rb'[\s\[]*\{\s*"@(context|graph|id)"',
    ".json": rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:',
}
_ROBOT = "convert it to Turtle, as with `robot convert -i FILE -o FILE.ttl`"
_FOREIGN = {
    _COMMENTS + rb"(format-version:|\[Term\]\s)": f"an OBO ontology; {_ROBOT}",
    _XML + rb"<(\w+:)?Ontology\b": f"OWL/XML; {_ROBOT}",
    _COMMENTS + rb"(Prefix|Ontology)(\(|: +\S*:? *<)": f"OWL in a syntax that is not RDF; {_ROBOT}",
    _COMMENTS + rb"(?i:@relation)\s": "ARFF; convert it to CSV, as with `scipy.io.arff.loadarff`",
    rb"%%MatrixMarket\s+matrix\s+array": "a dense matrix; write it sparse, with `scipy.io.mmwrite`",
    rb"(?i:nodedef>)": "GDF; export it from Gephi as GEXF or CSV",
    rb"\s*(strict\s+)?(di)?graph\s+(\S+\s*)?\{": "Graphviz DOT; convert it with `gv2gml`",
    rb"\xd0\xcf\x11\xe0": "an Excel 97 workbook; save it as .xlsx or CSV",
    rb"SQLite format 3\0": "an SQLite database; export a table as CSV, with `sqlite3 -header -csv`",
    rb"ARROW1\0": "an Arrow file; convert it to Parquet, with `pyarrow.parquet.write_table`",
    rb"\x80[\x02-\x05]|\x93NUMPY": "a pickle or NumPy array; load it in Python, and pass the rows",
    rb"\x89HDF|MATLAB \d": "HDF5 or MATLAB data; load it in Python, and pass the rows",
    rb"\$HDT": "HDT; convert it to N-Triples with `hdt2rdf`",
    rb"PK\x03\x04|7z\xbc\xaf|Rar!\x1a": "an archive; unpack it, or give it its usual ending",
    rb"(?i:\s*<(!doctype )?html)": "a web page; download the raw file instead",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
}


def detect_format(file: File) -> str:
    """The usual ending of its format, as its first bytes show, or else its own ending."""
    if file.ending == ".xlsx" and file.head.startswith(b"PK"):
        return ".xlsx"
    for start, what in _FOREIGN.items():
        if re.match(start, file.head):
            raise StarflowError(f"{file.source} is {what}")
    form = next((f for f, start in _FIRST_BYTES.items() if re.match(start, file.head)), file.ending)
    if form == ".json" and file.ending == ".jsonld":
        return file.ending
    return ".json" if form in (".jsonl", ".ndjson") else form
