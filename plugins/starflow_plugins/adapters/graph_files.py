"""The graph formats that networkx reads."""

import json
import re
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import ParseError

from starflow import StarflowError
from starflow_plugins.reading import File, Lines, detect_format, read_lines, read_xml


def graph_format(file: File, encoding: str) -> str | None:
    """The format, if it is one that networkx reads and not a table."""
    form, first = detect_format(file), file.first_lines(encoding)
    if form == ".json":
        is_node_link = re.search(r'"(nodes|links|edges)"\s*:\s*\[', "".join(first))
        return form if is_node_link else None
    if form in (".graphml", ".gexf", ".gml", ".pajek", ".adjlist"):
        return form
    has_dicts = any(re.search(r"\s\{('.*)?\}\s*$", text) for text in first[:20])
    return ".edgelist" if has_dicts else None


def read_graph(file: File, form: str, encoding: str, directed: bool) -> Any:
    import networkx as nx

    try:
        if form in (".graphml", ".gexf"):
            return (nx.read_graphml if form == ".graphml" else nx.read_gexf)(read_xml(file))
        lines = Lines.whole(read_lines(file, encoding)).texts.to_pylist()
        if form == ".json":
            data = json.loads("\n".join(lines))
            return nx.node_link_graph(data, edges="links" if "links" in data else "edges")
        if form == ".gml":  # many repeat edges without saying so, which networkx refuses
            text = re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", "\n".join(lines), count=1)
            graph = nx.parse_gml(text, label=None)
            labels = nx.get_node_attributes(graph, "label")
            is_unique = len(set(labels.values())) == len(graph)
            return nx.relabel_nodes(graph, labels) if is_unique else graph
        if form == ".pajek":
            return _pajek([line.strip() for line in lines if line.strip() and line[0] != "%"])
        lines = [line for line in _without_comments(lines) if line.strip()]
        parse = nx.parse_adjlist if form == ".adjlist" else nx.parse_edgelist
        return parse(lines, "\0", create_using=nx.MultiDiGraph if directed else nx.MultiGraph)
    except (
        nx.NetworkXException,
        ParseError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        StopIteration,
    ) as error:
        raise StarflowError(
            f"cannot read {file.source} as a graph: {type(error).__name__}: {error}"
        ) from error


def _without_comments(lines: list[str]) -> list[str]:
    """networkx would take any # for the start of one, even in a name that it wrote itself."""
    if len(lines) > 2 and lines[1].startswith("# GMT "):  # the three lines of `write_adjlist`
        return lines[3:]
    return [line for line in lines if not re.match(r"#( |#|$)", line) or line.endswith("}")]


def _as_pairs(heading: str, rows: list[list[str]], count: int) -> list[str]:
    """A section of a Pajek file with one link a line, which is what networkx reads rightly."""
    kind = "*Edges" if heading.startswith("*edges") else "*Arcs"
    if heading.startswith("*matrix"):  # in a two-mode network, the columns are the last vertices
        cells = (
            (i, j, w) for i, row in enumerate(rows) for j, w in enumerate(row, count - len(row))
        )
        return [kind, *(f"{i + 1} {j + 1} {weight}" for i, j, weight in cells if float(weight))]
    if heading.split()[0].endswith("list"):
        return [kind, *(f"{row[0]} {other}" for row in rows for other in row[1:])]
    return [kind, *(" ".join(row[:3]) for row in rows)]


def _pajek(lines: list[str]) -> Any:
    """networkx reads only one section of links, and merges vertices of the same label."""
    import networkx as nx

    starts = [i for i, line in enumerate(lines) if line.startswith("*")]
    count, vertices, graphs = 0, ["*Vertices 0"], []
    for start, end in pairwise([*starts, len(lines)]):
        heading, body = lines[start].lower(), lines[start + 1 : end]
        if heading.startswith("*vertices") and not count:
            count, vertices = int(heading.split()[1]), [f"*Vertices {len(body)}", *body]
            vertices = vertices if len(nx.parse_pajek(vertices)) == len(body) else ["*Vertices 0"]
        elif body and heading.startswith(("*arcs", "*edges", "*matrix")):
            pairs = _as_pairs(heading, [line.split() for line in body], count)
            graphs.append(nx.parse_pajek(vertices + pairs))
    directed = any(graph.is_directed() for graph in graphs)
    return nx.compose_all([graph.to_directed() if directed else graph for graph in graphs])
