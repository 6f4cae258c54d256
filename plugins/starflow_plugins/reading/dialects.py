"""The table layouts of other tools, known by their header or by a banner above the rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from starflow_plugins.reading.values import all_are

# Neptune, Neo4j and RecBole write a type after a heading: `dist:int`, `genre:token_seq`.
_TYPED = re.compile(
    r"(?i):(string|char|byte|short|int|long|float|double|bool|boolean|token|(token|float)_seq"
    r"|(local)?(date|time|datetime)|duration|point.*)(\((single|set)\))?(\[\])?$"
)


@dataclass(frozen=True)
class Dialect:
    """Every text but the name and the roles is a regular expression. In `order`, a column may
    offer several roles, of which an adapter takes the one that it knows."""

    name: str
    headings: Mapping[str, str] = field(default_factory=dict)  # by role; the header has them all
    optional: Mapping[str, str] = field(default_factory=dict)  # and perhaps these
    holds: Mapping[str, str] = field(default_factory=dict)  # what a role's values must be
    banner: str = ""  # is found in the file's name and its first lines
    order: Sequence[str] = ()  # the roles of the columns below a banner
    size_line: bool = False  # whether a line of counts comes before the rows
    directed: str | None = None  # is found in the banner of a directed graph; "" for always
    bipartite: str | None = None  # is found in it where each end has ids of its own
    id_space: str | None = None  # its group, in a heading, names the set of the column's ids
    list_separator: str | None = None  # not a pattern: what stands between the labels of a node
    mixed: bool = False  # whether nodes and edges share the table
    literal: str | None = None  # how a tail starts that is a value and no node; quotes are text

    def columns(self, header: Sequence[str]) -> list[tuple[str, int]]:
        """The role and the place of each column that it knows."""
        return [
            (role, i)
            for role, pattern in {**self.headings, **self.optional}.items()
            for i, heading in enumerate(header)
            if re.fullmatch(pattern, heading, re.IGNORECASE)
        ]


def _konect(kinds: str, third: str) -> Dialect:
    return Dialect(
        "KONECT",
        banner=rf"^% *(sym|asym|bip)\s+({kinds})\b",
        order=("head user", "tail item", third, "time"),
        directed=r"^% *asym",
        bipartite=r"^% *bip",
    )


_SNAP = r"^# *((un)?directed graph|FromNodeId\s+ToNodeId)"
_SPACE = r"ID\((.+)\)"
DIALECTS = (
    Dialect("KGX", {"head": "subject", "relation": "predicate", "tail": "object"}, directed=""),
    Dialect(
        "KGTK",
        {"head": "node1", "relation": "label", "tail": "node2"},
        holds={"relation": r"[^\d+-].*"},
        directed="",
        literal=r"""^($|["'^@]|[+-]?[\d.]+([eE][+-]?\d+|\[.*|Q\d+)?$)""",
    ),
    Dialect("RecBole", {"head": "head_id:token", "tail": "tail_id:token"}, directed=""),
    Dialect("RecBole", {"user": "user_id:token", "item": "item_id:token"}),
    Dialect(
        "Neptune", {"head": "~from", "tail": "~to"}, {"relation": "~label", "_": "~id"}, directed=""
    ),
    Dialect("Neptune", {"name": "~id"}, {"tags": "~label"}, list_separator=";"),
    Dialect(
        "Neo4j import",
        {"head": r".*:START_ID(\(.+\))?", "tail": r".*:END_ID(\(.+\))?"},
        {"relation": ".*:TYPE"},
        directed="",
        id_space=_SPACE,
    ),
    Dialect(
        "Neo4j import",
        {"name": r".*:ID(\(.+\))?(\{.*\})?"},
        {"tags": ".*:LABEL", "_": ".*:IGNORE"},
        list_separator=";",
        id_space=_SPACE,
    ),
    Dialect(
        "APOC", {"head": "_start", "tail": "_end", "relation": "_type"}, directed="", mixed=True
    ),
    Dialect(
        "APOC",
        {"name": "_id", "tags": "_labels"},
        {"_": "_start|_end|_type"},
        list_separator=":",
        mixed=True,
    ),
    Dialect("APOC", {"head": "start.id", "tail": "end.id", "relation": "label"}, directed=""),
    Dialect("APOC", {"name": "id", "tags": "labels", "_": "type"}, holds={"_": "node"}),
    Dialect(
        "Gephi",
        {"head": "source", "tail": "target", "direction": "type"},
        {"relation": "kind"},
        holds={"direction": "directed|undirected|mutual"},
    ),
    Dialect(
        "OpenKE",
        banner=r"\A.*2id\..*\n\s*\d+\s*$",
        order=("head", "tail", "relation"),
        size_line=True,
        directed="",
    ),
    Dialect(
        "SNAP",
        banner=r"^# *FromNodeId\s+ToNodeId\s+Sign",
        order=("head", "tail", "truth"),
        directed=r"^# *directed",
    ),
    Dialect("SNAP", banner=_SNAP, order=("head user", "tail item"), directed=r"^# *directed"),
    _konect("unweighted|positive|(multi)?posweighted", "weight count"),
    _konect("(multi)?signed|dynamic", "truth rating"),
    _konect("(multi)?weighted", "rating"),
    Dialect(
        "Matrix Market",
        banner=r"^%%MatrixMarket\s+matrix\s+coordinate",
        order=("head user", "tail item", "weight rating"),
        size_line=True,
        directed=r"^%%.*general",
        bipartite=r"^\s*(\d+)\s+(?!\1\s)\d",
    ),
)


def untyped(heading: str) -> str:
    return _TYPED.sub("", heading)


def says(pattern: str | None, banner: str) -> bool:
    return pattern is not None and bool(re.search(pattern, banner, re.IGNORECASE | re.MULTILINE))


def by_banner(banner: str) -> Dialect | None:
    return next((each for each in DIALECTS if says(each.banner or None, banner)), None)


def by_header(
    header: Sequence[str], columns: Sequence[Sequence[str]], role: str | None
) -> Dialect | None:
    """The dialect whose headings these are, among those that give `role`. `columns` hold the
    values below the header, if they are known yet."""
    for each in (each for each in DIALECTS if role in each.headings):
        found = dict(each.columns(header))
        if found.keys() >= each.headings.keys() and all(
            all_are(pattern, columns[found[r]]) for r, pattern in each.holds.items() if columns
        ):
            return each
    return None
