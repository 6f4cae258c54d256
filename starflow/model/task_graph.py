"""A task's learned facts as a graph to walk, and the path rules that hold in it."""

from functools import cached_property

import numpy as np

from starflow import machine
from starflow.arrays.blockwise import Array
from starflow.arrays.keys import run_starts, sample
from starflow.core import Graph, PathRules, Reach
from starflow.errors import StarflowError
from starflow.model.embeddings import Embeddings
from starflow.model.known import NO_RELATION, Links
from starflow.model.specs import LinkSpec

_MOST_STARTS = 100_000  # heads that rules are mined from
_LINK_BYTES = 100  # while the graph is built
_FEW_RELATIONS = 4  # at an entity, on average


def path_obstacle(model: Embeddings, spec: LinkSpec) -> str | None:
    """Why a task has no graph to walk, if so."""
    if not spec.reverse or len(set(spec.namespaces)) > 1:
        return "its links do not join entities of one kind both ways, as triples and networks do"
    if not model.has_known:
        return "the model came without its known facts, the .known.safetensors file beside it"
    if model.table.vectors.nbytes + _LINK_BYTES * len(model.known) > machine.memory() / 2:
        return "walking paths needs the vectors and the facts in memory, and they do not fit"
    return None


def _reach(links: Links) -> Reach:
    """Where entities have many relations, short sequences of them say most."""
    entities = run_starts(links.left)
    relations = (entities | run_starts(links.relation)).sum() / max(entities.sum(), 1)
    density = float(np.clip(relations / _FEW_RELATIONS, 1, 2.5))
    return Reach(6, 1e-5 / density**2, 1e-4 * density)


class TaskGraph:
    """Entities count from 0. Relation i is the task's ith; in a directed graph, i + their number
    is its reverse."""

    def __init__(self, model: Embeddings, name: str, spec: LinkSpec, relations: Array) -> None:
        if why := path_obstacle(model, spec):
            raise StarflowError(f"the task {name} has no paths: {why}")
        self.model, self._key = model, f"{name}/rules/"
        self.span = model.vocabulary.spans[spec.answer_namespace]
        rows = relations if spec.relations else np.array([NO_RELATION], np.int32)
        self.forward_count, reverse = len(rows), np.arange(len(rows), dtype=np.int32)
        if not spec.symmetric:
            turned = spec.directed(model.vocabulary, Links.partly(len(rows), relation=rows), "head")
            rows = np.append(rows, turned.relation)
            reverse = np.append(reverse + self.forward_count, reverse)
        self.relation_rows, self.learned = rows, model.known.only_learned
        links = self.learned.links.where(self._is_inside)
        self.core = Graph(len(self.span), reverse, self.numbered(links), _reach(links))

    def _is_inside(self, links: Links) -> Array:
        inside = np.isin(links.relation, self.relation_rows)
        for ends in (links.left, links.right):
            inside &= (ends >= self.span.start) & (ends < self.span.stop)
        return inside

    def numbered(self, links: Links) -> Links:
        """From the model's rows."""
        relations = self.relation_rows.searchsorted(links.relation).astype(np.int32)
        return Links(links.left - self.span.start, relations, links.right - self.span.start)

    @cached_property
    def rules(self) -> PathRules:
        """Those that the model keeps, or else mined now."""
        if self._key + "relations" in self.model.arrays:
            return PathRules(*(self.model.arrays[self._key + part] for part in PathRules._fields))
        starts = sample(len(self.span), _MOST_STARTS).astype(np.int32)
        return self.core.mine(starts, self.model.threads)

    def keep_rules(self) -> None:
        self.model.arrays |= {self._key + part: a for part, a in self.rules._asdict().items()}
