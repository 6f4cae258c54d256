"""What the tests of stores put in them, and how they read and write it."""

import pyarrow as pa

import planted
import starflow

EX = "https://example.org/"
DATA, PREDICTIONS = f"{EX}data", f"{EX}predictions"
RDF, PROV = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://www.w3.org/ns/prov#"
FACTS = set(planted.graph())
TURTLE = "".join(f"<{EX}{h}> <{EX}{r}> <{EX}{t}> .\n" for h, r, t in sorted(FACTS))
TURTLE += f'<{EX}firm1> <http://www.w3.org/2000/01/rdf-schema#label> "Firm\\tOne" ; <{EX}size> 12 .'


def facts(found):
    rows = found.data.table().to_pylist()
    return {tuple(name.removeprefix(EX) for name in row.values()) for row in rows}


def predicted(count, first=0, **columns):
    """Rows of a table of predictions, none of them among FACTS."""
    fact = {"relation": f"{EX}works_at", "tail": f"{EX}startup", "score": 1.5}
    return [fact | {"head": f"{EX}person{i}"} | columns for i in range(first, first + count)]


class Given(starflow.Step):
    """Stands for `discover`, so that a test chooses what is predicted."""

    name = "given"
    gives = "facts"
    rows: list[dict]

    def run(self, run):
        run.tables[self.key] = pa.Table.from_pylist(self.rows)


class Plugin:
    @starflow.hookimpl
    def starflow_steps(self):
        return [Given]


def write_rows(rows, store=None, **options):
    """Runs `write` on these rows: into a server or a proxy, or else as the options say."""
    if store:
        options = {
            "endpoint": store.endpoint,
            "update": store.update,
            "graph": PREDICTIONS,
        } | options
    steps = [
        {"triples": {"path": [("a", "r", "b"), ("c", "r", "d")]}},
        {"train": {"preset": "fast", "dim": 4}},
        {"given": {"rows": rows}},
        {"write": options},
    ]
    return starflow.run({"name": "written", "steps": steps}, plugins=[Plugin()], overwrite=True)
