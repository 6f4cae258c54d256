"""The `discover` step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from starflow import Model, Output, Run, Source, StarflowError, Step
from starflow.known import NO_RELATION, Known, Links
from starflow.link_task import LinkTask
from starflow.lists import Array
from starflow.names import TEXT, as_names
from starflow.options import Count, Words
from starflow.output import FORMATS, format_of
from starflow.specs import Side
from starflow_plugins.discovery import search
from starflow_plugins.discovery.evidence import Evidence
from starflow_plugins.discovery.types import Types
from starflow_plugins.rdf.writing import RDF_FORMATS, write_file
from starflow_plugins.reading import read_lines


class Discover(Step):
    """Finds the likeliest new facts of the whole graph, or the known ones least believed."""

    name = "discover"
    needs = ("model",)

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
    """Facts with a lower probability are left out; this needs `calibrate`."""
    doubtful: bool = False
    """List the known facts with the lowest scores, in place of new ones."""
    evidence: bool = True
    """Whether each fact comes with paths between its ends, and similar known facts."""
    task: str | None = None
    """By default the first task on links."""
    path: Output | None = None
    """A .tsv, .csv, .jsonl, .parquet, .ttl or .nq file; by default the step's name, as .tsv."""

    @property
    def files(self) -> list[str]:
        return [self.path or f"{self.key}.tsv"]

    def check(self, before: object, registry: object) -> None:
        format_of(self.files[0], FORMATS + RDF_FORMATS)

    def _relations(self, task: LinkTask) -> Array:
        if self.relations is None:
            return task.targets
        rows = task.model.vocabulary.require("relation", as_names(self.relations))
        if not np.isin(rows, task.relations).all():
            raise StarflowError(f"{self.key}: the task {task.name} lacks one of these `relations`")
        return np.unique(rows)

    def _listed(self, task: LinkTask, side: Side, types: Types) -> Array | None:
        names, files, classes = (
            getattr(self, option) for option in (f"{side}s", f"{side}s_file", f"{side}_types")
        )
        if not (names or files or classes):
            return None
        lines = [
            text.strip()
            for file in files or ()
            for own in read_lines(file)
            for text in own.texts.to_pylist()
        ]
        rows, kinds = (
            task.model.vocabulary.require(task.namespace(side), as_names(each))
            for each in ([*(names or ()), *filter(None, lines)], classes or [])
        )
        return np.union1d(rows, types.instances(kinds))

    def _fields(self, task: LinkTask, known: Known) -> list[tuple[search.Field, search.Field]]:
        types = Types(task, known.links)
        sides: tuple[Side, Side] = ("head", "tail")
        listed = {side: self._listed(task, side, types) for side in sides}
        fields = []
        for relation in self._relations(task).tolist():
            ends = []
            for side in sides:
                rows = types.of(relation, side) if (own := listed[side]) is None else own
                ends.append(
                    rows[task.candidates(side).places(rows) >= 0]
                    if side in task.spec.sides
                    else rows
                )
            whole = search.Field(relation, *(rows.astype(np.int32) for rows in ends))
            if self.entities is None:
                fields.append((whole, whole))
                continue
            heads, tails = (np.intersect1d(rows, self._entities(task)) for rows in whole[1:])
            fields += [(whole._replace(heads=heads), whole), (whole._replace(tails=tails), whole)]
        return fields

    def _entities(self, task: LinkTask) -> Array:
        return task.model.rows(as_names(self.entities or []), None)[1]

    def _doubtful(self, task: LinkTask) -> tuple[Links, Array]:
        known = task.model.known
        types, relations = Types(task, known.links), self._relations(task)
        listed = self._listed(task, "head", types), self._listed(task, "tail", types)

        def wanted(facts: Links) -> Array:
            kept = np.isin(facts.relation, relations) & (task.candidates().places(facts.right) >= 0)
            kept &= (facts.left <= facts.right) | (not task.spec.symmetric)
            for rows, own in zip((facts.left, facts.right), listed, strict=True):
                kept &= True if own is None else np.isin(rows, own)
            if self.entities is not None:
                kept &= np.isin([facts.left, facts.right], self._entities(task)).any(axis=0)
            return kept

        facts = known.links.where(wanted)
        if self.threshold is not None:
            facts = facts.take(task.probabilities(facts) >= self.threshold)
        scores = task.score(facts) + task.crowding(facts, known)
        order = np.argsort(np.where(np.isfinite(scores), scores, np.inf), kind="stable")[: self.k]
        order = order[np.isfinite(scores[order])]
        return facts.take(order), scores[order]

    def _new(
        self, task: LinkTask, progress: Callable[[float], None]
    ) -> tuple[Links, Array, dict[str, Any]]:
        """The search knows only what training did, so the held-out facts found measure it."""
        known = task.model.known
        # Ratings below the threshold are known and not learned too, so there nothing is measured.
        learned = known.only_learned if task.spec.reverse else known
        held = known.only_held.links if task.spec.reverse else Links.stacked([])
        held = held.take(np.isin(held.relation, self._relations(task)))
        count = len(held.left) // (1 + task.spec.symmetric)
        fields, room = self._fields(task, learned), min(count, 3 * self.k)
        find = partial(search.likeliest, task, fields, learned, progress, self.threshold)
        facts, scores = find(self.k + room)
        while (found := known.holds(facts)).sum() > room and len(found) == self.k + room:
            room = min(count, 2 * int(found.sum()))
            facts, scores = find(self.k + room)
        above = np.cumsum(~found) - ~found < self.k
        measures = {}
        if count and len(found) and task.spec.traceable:
            popular = search.most_popular(
                task, learned.links, self._relations(task), learned, self.k
            )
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
        task = model.link_task(self.task)
        if not model.has_known:
            raise StarflowError("discovery needs the model's known facts, the file beside it")
        facts, scores, measures = (
            (*self._doubtful(task), {}) if self.doubtful else self._new(task, progress)
        )
        columns: dict[str, Any] = {}
        for role, rows in zip(("head", "relation", "tail"), facts, strict=True):
            if role == "relation" and (rows == NO_RELATION).any():
                continue
            namespace = "relation" if role == "relation" else task.namespace(role)  # type: ignore[arg-type]
            if namespace in model.vocabulary.names:
                columns[role] = model.vocabulary.name_column(namespace, rows)
            if namespace in model.labels:
                columns[f"{role}_label"] = model.labels[namespace].take(
                    rows - model.vocabulary.spans[namespace].start
                )
        columns["score"] = scores.astype(np.float32)
        if task.spec.calibration:
            columns["probability"] = task.probabilities(facts).astype(np.float32)
        if self.evidence and task.spec.reverse:
            evidence = Evidence(task, model.known)
            columns["paths"] = pa.array(evidence.paths(facts), pa.list_(TEXT))
            columns["similar"] = pa.array(evidence.similar(facts), pa.list_(TEXT))
        return pa.table(columns), measures

    def run(self, run: Run) -> None:
        def progress(done: float) -> None:
            run.progress(self.key, done, "")

        table, measures = self.find(run.model, progress)
        if run.before_refit is not None and not self.doubtful:
            measures = self._new(run.before_refit.link_task(self.task), progress)[2]
        if measures:
            run.metrics["tasks"][self.key] = {"held out": measures}
        run.tables[self.key] = table
        if run.folder is not None:
            with run.output(self.files[0]) as path:
                write_file(table, path)
