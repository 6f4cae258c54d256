"""The `discover` step."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from starflow import Model, Run, Source, StarflowError
from starflow.api import (
    FORMATS,
    NO_RELATION,
    TEXT,
    Array,
    Count,
    LinkPredictor,
    Links,
    Probabilities,
    Reasons,
    Side,
    Words,
    as_names,
    path_obstacle,
)
from starflow_plugins.links import search
from starflow_plugins.rdf.statements import Provenance
from starflow_plugins.rdf.writing import RDF_FORMATS, write_file
from starflow_plugins.reading import read_lines
from starflow_plugins.steps.table_step import TableStep

_SHOWN = 2  # paths, and similar facts, for each fact


class Discover(TableStep):
    """Finds the likeliest new facts of the whole graph, or the known ones least believed."""

    name = "discover"
    formats = FORMATS + RDF_FORMATS

    k: Count = 1000
    """How many facts."""
    relations: Words | None = None
    """By default the adapter's `target`, or else all."""
    entities: Words | None = None
    """Only facts with one of these at either end."""
    heads: Words | None = None
    """The only heads allowed. By default, those of the right type."""
    tails: Words | None = None
    """The only tails allowed."""
    heads_file: Source | None = None
    """More `heads`, one a line."""
    tails_file: Source | None = None
    """More `tails`, one a line."""
    head_types: Words | None = None
    """More `heads`: the instances of these RDF classes."""
    tail_types: Words | None = None
    """More `tails`: the instances of these RDF classes."""
    threshold: float | None = None
    """Facts with a lower probability are left out. It needs `rerank` or `calibrate`."""
    doubtful: bool = False
    """List the known facts with the lowest scores, in place of new ones."""
    evidence: bool = True
    """Whether each fact comes with paths between its ends, and similar known facts."""
    task: str | None = None
    """By default the first task on links."""

    def _relations(self, predictor: LinkPredictor) -> Array:
        if self.relations is None:
            return predictor.targets
        rows = predictor.model.vocabulary.require("relation", as_names(self.relations))
        if not np.isin(rows, predictor.relations).all():
            raise StarflowError(
                f"{self.key}: the task {predictor.name} lacks one of these `relations`"
            )
        return np.unique(rows)

    def _listed(self, predictor: LinkPredictor, side: Side) -> Array | None:
        names, files, classes = (
            getattr(self, option) for option in (f"{side}s", f"{side}s_file", f"{side}_types")
        )
        if not (names or files or classes):
            return None
        lines = [
            text.strip()
            for file in files or ()
            for batch in read_lines(file)
            for text in batch.texts.to_pylist()
        ]
        rows, kinds = (
            predictor.model.vocabulary.require(predictor.namespace(side), as_names(each))
            for each in ([*(names or ()), *filter(None, lines)], classes or [])
        )
        if not len(rows := np.union1d(rows, predictor.types.instances(kinds))):
            raise StarflowError(f"{self.key}: the list of allowed {side}s is empty")
        return rows

    def _fields(self, predictor: LinkPredictor) -> list[search.Field]:
        sides: tuple[Side, Side] = ("head", "tail")
        listed, fields = {side: self._listed(predictor, side) for side in sides}, []
        for relation in self._relations(predictor).tolist():
            ends = []
            for side in sides:
                rows = predictor.types.of(relation, side) if (r := listed[side]) is None else r
                if side in predictor.spec.sides:
                    rows = rows[predictor.candidates(side).places(rows) >= 0]
                ends.append(rows.astype(np.int32))
            whole = search.Field(relation, *ends)
            if self.entities is None:
                fields.append(whole)
                continue
            heads, tails = (np.intersect1d(rows, self._entities(predictor)) for rows in ends)
            fields += [whole._replace(heads=heads), whole._replace(tails=tails)]
        return fields

    def _entities(self, predictor: LinkPredictor) -> Array:
        names, spaces = as_names(self.entities or []), predictor.spec.namespaces
        rows = np.max([predictor.model.vocabulary.lookup(space, names) for space in spaces], axis=0)
        predictor.model.vocabulary.require(spaces[0], names.filter(rows < 0))
        return rows

    def _doubtful(self, predictor: LinkPredictor) -> tuple[Links, Array]:
        known = predictor.model.known
        relations = self._relations(predictor)
        listed = self._listed(predictor, "head"), self._listed(predictor, "tail")

        def wanted(facts: Links) -> Array:
            kept = np.isin(facts.relation, relations) & (
                predictor.candidates().places(facts.right) >= 0
            )
            kept &= (facts.left <= facts.right) | (not predictor.spec.symmetric)
            for rows, allowed in zip((facts.left, facts.right), listed, strict=True):
                kept &= True if allowed is None else np.isin(rows, allowed)
            if self.entities is not None:
                kept &= np.isin([facts.left, facts.right], self._entities(predictor)).any(axis=0)
            return kept

        facts = known.links.where(wanted)
        if self.threshold is not None:
            facts = facts.take(Probabilities(predictor).of(facts) >= self.threshold)
        return search.least_believed(predictor, facts, self.k)

    def _held_out(self, predictor: LinkPredictor) -> int:
        """How many facts can measure the search."""
        held = (
            predictor.model.known.only_held.links if predictor.spec.reverse else Links.stacked([])
        )
        held = held.take(np.isin(held.relation, self._relations(predictor)))
        return int((~predictor.fitted(held)).sum()) // (1 + predictor.spec.symmetric)

    def _new(
        self, predictor: LinkPredictor, progress: Callable[[float], None]
    ) -> tuple[Links, Array, dict[str, Any]]:
        """The search knows only what training did, so the held-out facts found measure it."""
        known, relations = predictor.model.known, self._relations(predictor)
        if self.threshold is not None:
            Probabilities(predictor).require()
        # Ratings below the threshold are known and not learned too, so there nothing is measured.
        learned = known.only_learned if predictor.spec.reverse else known
        count = self._held_out(predictor)

        def allowed(facts: Links, scores: Array) -> Array:
            held, open_ = known.holds(facts), predictor.schema.leaves_open(facts)
            kept = np.where(held, ~predictor.fitted(facts), open_)
            if self.threshold is not None:
                kept &= Probabilities(predictor).of_predicted(facts, scores) >= self.threshold
            return kept

        find = partial(
            search.likeliest,
            predictor,
            self._fields(predictor),
            predictor.verdicts.with_rejected(learned),
            allowed,
            progress,
        )
        room = min(count, 3 * self.k)
        room += self.k * predictor.schema.constrains(relations)
        while True:
            facts, scores = find(self.k + room)
            found = known.holds(facts)
            kept, is_full = found.copy(), len(found) == self.k + room
            kept[~found] = predictor.schema.agreeing(facts.take(~found))
            if (spent := int((found | ~kept).sum())) <= room or not is_full:
                break
            room = 2 * spent
        facts, scores, found = facts.take(kept), scores[kept], found[kept]
        above = np.cumsum(~found) - ~found < self.k
        measures = {}
        if count and len(found) and predictor.spec.traceable:
            popular = search.most_popular(predictor, learned.links, relations, learned, self.k)
            popular = popular.take(~predictor.fitted(popular))
            measures = {
                "held_out": count,
                "found_at_cut_off": int((found & above).sum()),
                f"share_of_top_{self.k}": float(found[: self.k].mean()),
                "popularity_share": float(known.holds(popular).sum() / max(len(popular.left), 1)),
            }
        return facts.take(above & ~found), scores[above & ~found], measures

    def find(
        self, model: Model, progress: Callable[[float], None] = lambda done: None
    ) -> tuple[Any, dict[str, Any]]:
        """An Arrow table of facts; and how many held-out ones the search found, if any are."""
        return self._found(model.tasks.links(self.task), progress)[1:]

    def _found(
        self, predictor: LinkPredictor, progress: Callable[[float], None]
    ) -> tuple[Links, Any, dict[str, Any]]:
        model = predictor.model
        if not model.has_known:
            raise StarflowError("discovery needs the model's known facts, the file beside it")
        facts, scores, measures = (
            (*self._doubtful(predictor), {}) if self.doubtful else self._new(predictor, progress)
        )
        columns: dict[str, Any] = {}
        for role, rows in zip(("head", "relation", "tail"), facts, strict=True):
            if role == "relation" and (rows == NO_RELATION).any():
                continue
            namespace = "relation" if role == "relation" else predictor.namespace(role)  # type: ignore[arg-type]
            if namespace in model.vocabulary.names:
                columns[role] = model.vocabulary.name_column(namespace, rows)
            if namespace in model.labels:
                columns[f"{role}_label"] = model.labels[namespace].take(
                    rows - model.vocabulary.spans[namespace].start
                )
        if "relation" in columns and not self.doubtful:
            columns["verdict"] = pa.nulls(len(scores), TEXT)  # for `decisions`
        columns["score"] = scores.astype(np.float32)
        if self.doubtful and predictor.spec.calibration:
            columns["probability"] = Probabilities(predictor).of(facts).astype(np.float32)
        elif not self.doubtful and Probabilities(predictor).exist:
            columns["probability"] = (
                Probabilities(predictor).of_predicted(facts, scores).astype("f4")
            )
        if self.evidence and not path_obstacle(model, predictor.spec):
            reasons = Reasons(predictor.graph)
            paths = [list(map(str, each)) for each in reasons.paths(facts, _SHOWN)]
            columns["paths"] = pa.array(paths, pa.list_(TEXT))
            columns["similar"] = pa.array(reasons.similar(facts, _SHOWN), pa.list_(TEXT))
        return facts, pa.table(columns), measures

    def _compared(self, run: Run, predictor: LinkPredictor, facts: Links, table: Any) -> Any:
        """The table, with what is new since this step's last list. The model keeps the list."""
        mark = f"listed by {self.key}"
        earlier = predictor.verdicts.marked(mark)
        predictor.verdicts.mark(mark, facts)
        if not len(earlier.left):
            return table
        new = ~predictor.restated(earlier).holds(facts)
        run.metrics[self.key] = {"listed": len(new), "new": int(new.sum())}
        run.note(f"{self.key}: {new.sum():,} of {len(new):,} facts are new since the last list")
        return table.add_column(table.column_names.index("score"), "new", pa.array(new))

    def run(self, run: Run) -> None:
        def progress(done: float) -> None:
            run.progress(self.key, done, "")

        predictor = run.model.tasks.links(self.task)
        facts, table, measures = self._found(predictor, progress)
        table = self._compared(run, predictor, facts, table)
        if run.before_refit is not None and not self.doubtful:
            measured = run.before_refit.tasks.links(self.task)
            measures = self._new(measured, progress)[2] if self._held_out(measured) else {}
        if measures:
            run.metrics["tasks"][self.key] = {"held out": measures}
        self.give(run, table)

    def write(self, run: Run, table: Any, path: Path) -> None:
        write_file(table, path, provenance=Provenance.of(run))
