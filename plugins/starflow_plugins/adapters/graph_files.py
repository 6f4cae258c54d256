"""The graph formats that networkx reads."""

import json
import re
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
        # networkx would take any # for a comment's start, even inside a name.
        lines = [line for line in lines if line.strip() and not re.match(r"#(\s|/|-|$)", line)]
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


def _pajek(lines: list[str]) -> Any:
    """networkx reads one section of links, and takes any other's heading for an edge."""
    import networkx as nx

    starts = [i for i, line in enumerate(lines) if re.match(r"(?i)\*(arcs|edges|matrix)", line)]
    sections = [
        lines[a:b] for a, b in zip(starts, [*starts[1:], len(lines)], strict=True) if b > a + 1
    ]
    if any(re.match(r"(?i)\*\w+list", section[0]) for section in sections):
        raise ValueError("Pajek's lists of neighbours are not read; save it with *Arcs or *Edges")
    start = next(i for i, line in enumerate(lines) if line.lower().startswith("*vertices"))
    named = lines[start + 1 : starts[0]]  # vertices need not be listed
    vertices = [f"*Vertices {len(named)}", *named]
    graphs = [nx.parse_pajek(vertices + section) for section in sections]
    directed = any(graph.is_directed() for graph in graphs)
    return nx.compose_all([graph.to_directed() if directed else graph for graph in graphs])
