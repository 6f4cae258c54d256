"""The `score` step: scores and probabilities for facts that a user supplies."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from starflow import Model, Run, Source
from starflow.api import Array, LinkPredictor, Links, Probabilities, Reading, measure
from starflow_plugins.adapters import edges, ratings
from starflow_plugins.reading import TableOptions, TableSchema, read_tables
from starflow_plugins.steps.table_step import TableStep


def judged(model: Model, facts: Sequence[Sequence[str]], task: str | None) -> Array:
    """Two rows: the facts' scores, and their probabilities or NaN. Each fact is scored once."""

    def both(predictor: LinkPredictor, links: Links) -> Array:
        scores, probabilities = predictor.score(links), Probabilities(predictor)
        found = probabilities.of(links, scores) if probabilities.exist else scores * np.nan
        return np.column_stack([scores, found])

    return measure(model.tasks, facts, task, both, (2,)).T


class Score(TableOptions, TableStep):
    """Gives each fact of a file its score and probability. Both are empty for a fact with a name
    that the model lacks."""

    name = "score"

    facts: Source
    """A table of head, relation and tail; or of a network's two ends; or of user and item."""
    task: str | None = None
    """By default the first task on links."""

    def table(self, model: Model, reading: Reading) -> pa.Table:
        predictor = model.tasks.links(self.task)
        heads, tails = predictor.spec.namespaces
        spaces = {"head": heads, "relation": "relation", "tail": tails}
        if not predictor.spec.relations:
            del spaces["relation"]
        aliases = {role: edges.TRIPLES.aliases[role] for role in spaces}
        if not predictor.spec.reverse:
            aliases["head"] += f" user {ratings.SCHEMA.aliases['user']}"
            aliases["tail"] += f" item {ratings.SCHEMA.aliases['item']}"
        schema = TableSchema(aliases, tuple(spaces))
        parts = [pa.table(t.columns) for t in read_tables(self.facts, schema, self, reading)]
        table = pa.concat_tables(parts or [edges.NOTHING]).select(list(spaces))
        names = {role: table[role].combine_chunks() for role in spaces}
        seen = np.all([model.vocabulary.lookup(spaces[r], names[r]) >= 0 for r in spaces], axis=0)
        facts = list(zip(*(each.filter(seen).to_pylist() for each in names.values()), strict=True))
        scores, probabilities = judged(model, facts, predictor.name)
        columns = {"score": scores}
        if Probabilities(predictor).exist:
            columns["probability"] = probabilities
        places = pa.array(np.cumsum(seen) - 1, mask=~seen)
        for name, values in columns.items():
            table = table.append_column(name, pa.array(values, pa.float32()).take(places))
        return table

    def run(self, run: Run) -> None:
        reading = Reading()
        self.give(run, self.table(run.model, reading))
        reading.report(self.key, run.note)
