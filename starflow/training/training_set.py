"""From named data to arrays: one vocabulary, the tasks that train it, and the facts it knows."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import singledispatchmethod
from typing import Any

import numpy as np

from starflow.arrays import blockwise
from starflow.arrays.blockwise import Array
from starflow.arrays.ragged import Ragged
from starflow.core import RecordArrays
from starflow.data.bags import Bags
from starflow.data.dataset import Data, Dataset, datasets, only
from starflow.data.features import Features, Labels
from starflow.data.names import Names, as_names, buffers, to_numpy
from starflow.data.records import Records
from starflow.data.triples import Triples, is_blank
from starflow.errors import StarflowError
from starflow.model.known import REMOVED, KnownFacts, Links
from starflow.model.model import Model
from starflow.model.specs import FactRows, FeatureSpec, LinkSpec, RecordSpec
from starflow.training.knowledge import Knowledge
from starflow.training.tasks import (
    Kind,
    TrainingTask,
    link_task,
    relation_task,
    task_of,
    usable,
    walk_task,
    window_task,
)
from starflow.training.vocabulary_builder import VocabularyBuilder

_LOOPS = 0.1  # the share of self-loops from which an entity competes in its own queries


def _reflexive(facts: Links) -> Array:
    """Most scores favour an entity's own vector, so a few stray self-loops must not let it in."""
    loops = facts.where(lambda block: block.left == block.right).relation
    if not len(loops):
        return loops
    sizes = blockwise.counts(blockwise.apply(lambda relation: relation + 1, facts.relation))
    counts = np.bincount(loops + 1, minlength=len(sizes))
    return np.flatnonzero((counts > 1) & (counts >= _LOOPS * sizes)) - 1


class TrainingSet:
    """With an `earlier` model, its names are kept, and each fact that it has not learned is
    trained `emphasis` times an epoch. Its facts that the data lacks stay known if `keep_known`."""

    def __init__(
        self,
        data: Mapping[str, Data],
        earlier: Model | None = None,
        emphasis: int = 1,
        keep_known: bool = False,
    ) -> None:
        self.data = dict(data)
        builder = VocabularyBuilder(data, earlier.vocabulary if earlier else None)
        self.vocabulary = builder.vocabulary
        self.tasks: dict[str, TrainingTask] = {}
        self.specs: dict[str, LinkSpec | RecordSpec] = {}
        self.feature_specs: list[FeatureSpec] = []
        self.answers: dict[str, Array] = {}  # for the tasks that rank only part of a namespace
        self.notes: list[str] = []
        self.pools: dict[str, tuple[Array, Ragged]] = {}
        self.knowledge = Knowledge(self.vocabulary)
        self._earlier, self._emphasis = earlier, emphasis
        self._before: KnownFacts | None = None
        if earlier is not None and earlier.has_known:
            self._before = earlier.known.moved(earlier.vocabulary.map_to(self.vocabulary))

        self.described_only = np.zeros(self.vocabulary.rows, bool)
        self.features = self._encode_features(builder)
        for name, each in datasets(data).items():
            self._encode(each, name, builder)
        if not self.tasks:
            raise StarflowError("there is no task to train: features alone give nothing to learn")
        if earlier is not None and self._before is not None:
            self._inherit(earlier, self._before, keep_known)

    def _inherit(self, earlier: Model, before: KnownFacts, keep_known: bool) -> None:
        untouched, present = np.full(len(before), keep_known), self.knowledge.known(test=True)
        for name, spec in only(LinkSpec, earlier.specs).items():
            if name not in self.specs:
                untouched |= spec.covers(self.vocabulary, before.links)
        kept = self.knowledge.inherit(before, present, untouched)
        gone = np.zeros(self.vocabulary.rows, bool)
        gone[kept.marks[REMOVED].left] = gone[kept.marks[REMOVED].right] = True
        for links in (present.links, kept.learned, kept.others):
            gone[links.left] = gone[links.right] = False
        for name, spec in only(LinkSpec, self.specs).items():
            span = self.vocabulary.spans[spec.answer_namespace]
            if gone[span.start : span.stop].any():  # a name without a fact left is no answer
                rows = self.answers.get(name, np.arange(span.start, span.stop, dtype=np.int32))
                self.answers[name] = rows[~gone[rows]]
            if count := int(spec.covers(self.vocabulary, kept.left).sum()) // len(spec.sides):
                self.notes.append(
                    f"{name}: {count:,} facts have left the data, and are no longer known"
                )

    def _is_traceable(self, name: str, data: Dataset[Any]) -> bool:
        """Whether all that the earlier model learned of this kind of data is on record. Bare
        vectors of entities may come from any facts; those of words have met no label."""
        earlier = self._earlier
        if earlier is None or not earlier.specs:
            return earlier is None or data.kind == "records"
        akin = [
            n for n, spec in earlier.specs.items() if set(spec.namespaces) == set(data.namespaces)
        ]
        return all(map(earlier.knows_what_it_learned, akin))

    def learned_records(self) -> Array:
        """The sorted fingerprints of what the tasks on records learn, here or earlier."""
        found = [np.empty(0, np.uint64)]
        if self._earlier is not None and self._earlier.has_known:
            found.append(self._earlier.learned_records)
        for data in only(Records, self.data).values():
            found.append(data.splits["train"].example_fingerprints(data.pairing)[0])
        return np.unique(np.concatenate(found))

    def _encode_features(self, builder: VocabularyBuilder) -> Ragged | None:
        owners, parts = [], []
        for data in only(Features, self.data).values():
            namespace, words = data.namespaces
            span = self.vocabulary.spans[namespace]
            self.described_only[span.start + builder.trained[namespace] : span.stop] = True
            spec = FeatureSpec(
                namespaces=data.namespaces, tokenizer=data.tokenizer, weight=data.weight
            )
            bags = self.vocabulary.bags(words, data.bags)
            rows = self.vocabulary.find(namespace, data.names)[bags.owners]
            bags, rows = bags.keep(rows >= 0), rows[rows >= 0]
            merged = Ragged.grouped(rows, self.vocabulary.rows, bags.items, bags.weights)
            self.feature_specs.append(spec)
            parts.append(spec.weighted(merged))
            owners.append(merged.owners)
        if not parts:
            return None
        every = Ragged.stacked(parts)
        return Ragged.grouped(
            np.concatenate(owners), self.vocabulary.rows, every.items, every.weights
        )

    def _limit_answers(self, name: str, namespace: str, answers: Array) -> None:
        """A task is not offered the names that only other tasks brought to its namespace."""
        span = self.vocabulary.spans[namespace]
        offered = self.described_only.copy()
        offered[answers] = True
        if self._earlier is not None and name in self._earlier.specs:
            rows = self._earlier.tasks[name].candidates().rows
            offered[self._earlier.vocabulary.map_to(self.vocabulary)[rows]] = True
        if not offered[span.start : span.stop].all():
            rows = np.flatnonzero(offered[span.start : span.stop]) + span.start
            self.answers[name] = rows.astype(np.int32)

    @singledispatchmethod
    def _encode(self, data: Dataset[Any], name: str, builder: VocabularyBuilder) -> None:
        """Adds the data's spec, and the tasks that train it."""
        raise NotImplementedError

    @_encode.register
    def _encode_triples(self, data: Triples, name: str, builder: VocabularyBuilder) -> None:
        vocabulary, rows = self.vocabulary, FactRows(self.vocabulary, data)
        train = data.splits["train"].positive
        facts, weights = rows.seen(train), train.weight
        if weights is not None:
            mean = float(weights.mean())
            weights = blockwise.apply(lambda block: block / mean, weights)
        related = train.relation is not None
        first = vocabulary.spans["relation"].start if related else 0
        heads = data.namespaces[0]
        shared = sum(heads in getattr(d, "namespaces", ()) for d in self.data.values()) > 1
        if data.pooled and shared:
            self.notes.append(f"{name}: each {heads} keeps a vector, as other steps share them")
        spec = self.specs[name] = LinkSpec(
            namespaces=data.namespaces,
            relations=np.flatnonzero(blockwise.counts(facts.relation)[first:]) if related else [],
            reflexive=_reflexive(facts) - first,
            traceable=self._is_traceable(name, data),
            target=[] if data.target is None else rows.rows["relation"][data.target] - first,
            symmetric=data.symmetric,
            reverse=data.reverse,
            pooled=data.pooled and not shared,
            ontology=data.ontology,
        )
        links = spec.both_ways(vocabulary, facts)
        self.knowledge.add(spec, data, rows, links)
        before = self._earlier.specs.get(name) if self._earlier else None
        if isinstance(before, LinkSpec):  # its relations come first, so they keep their places
            spec.relations = sorted({*spec.relations, *before.relations})
            spec.reflexive = sorted({*spec.reflexive, *before.reflexive})
        if self._before is not None and self._emphasis > 1 and not spec.pooled:
            times = np.where(self._before.holds(facts, learned=True), 1, self._emphasis)
            again = np.repeat(np.arange(len(times)), times)
            facts, weights = facts.take(again), None if weights is None else weights[again]
            links = spec.both_ways(vocabulary, facts)

        both = None if weights is None else blockwise.joined([weights] for _ in spec.sides)[0]
        if spec.pooled:
            baskets = Ragged.grouped(links.left, vocabulary.rows, links.right, both)
            owners = np.flatnonzero(baskets.sizes)
            baskets = baskets.take(owners)
            self.pools[name] = owners, replace(baskets, weights=None)
            self._add(name, task_of("baskets", usable(RecordArrays(baskets, "rest-one"))))
        else:
            kind: Kind = "triples" if related else "edges" if data.symmetric else "pairs"
            self._add(name, link_task(kind, links, both))
        if related and len(spec.relations) > 1 and not data.symmetric:
            self.tasks[f"{name}/relations"] = relation_task(links, both)
        if not related:
            self._limit_answers(name, data.namespaces[1], links.right)
        if data.anonymous and (blank := is_blank(vocabulary.names[heads])).any():
            self.answers[name] = (
                np.flatnonzero(~blank).astype(np.int32) + vocabulary.spans[heads].start
            )
        if data.walks:
            edges = Links.stacked([facts, Links(facts.right, facts.relation, facts.left)])
            tiled = None if weights is None else np.tile(weights, 2)
            self.tasks[f"{name}/walks"] = walk_task(edges, tiled, data.walks)

    @_encode.register
    def _encode_records(self, data: Records, name: str, builder: VocabularyBuilder) -> None:
        vocabulary, train, (words, labels) = self.vocabulary, data.splits["train"], data.namespaces

        def text(bags: Bags) -> Ragged:
            return vocabulary.bags(words, bags, builder.grams.get(id(bags)))

        def as_members(bags: Ragged, first: int) -> Array:
            return np.where(bags.sizes > 0, np.arange(first, first + len(bags), dtype=np.int32), -1)

        bags, inputs = [], None
        if train.groups is None:
            members = vocabulary.bags(labels, train.members)
        else:
            bags.append(text(train.members))
            members = train.groups.relabel(as_members(bags[0], vocabulary.rows))
        if train.inputs is not None:
            first = vocabulary.rows + sum(map(len, bags))
            bags.append(text(train.inputs))
            inputs = as_members(bags[-1], first)
        if train.weights is not None:
            weights = members.all_weights * np.repeat(train.weights, members.sizes)
            members = replace(members, weights=weights.astype(np.float32))

        self.specs[name] = RecordSpec(
            namespaces=data.namespaces,
            tokenizer=data.tokenizer,
            pairing=data.pairing,
            documents=data.documents,
            window=data.window,
            traceable=self._is_traceable(name, data),
        )
        if data.pairing == "window" and not bags:
            task = window_task(members, data.window, data.subsample)
        else:
            every = Ragged.stacked(bags) if len(bags) > 1 else bags[0] if bags else None
            records = RecordArrays(members, data.pairing, inputs, None, every, data.window)
            kind: Kind = "labels" if data.pairing == "input-label" else "baskets"
            task = task_of("documents" if data.documents else kind, usable(records))
        if lost := len(train) - len(task.records.members):
            self.notes.append(f"{name}: {lost:,} records have too little left to make a pair")
        self._add(name, task)
        if not data.documents:
            self._limit_answers(name, labels, members.items)
        if data.words:
            texts = [train.inputs] if train.inputs is not None else []
            texts += [train.members] if data.documents else []
            sentences = Ragged.stacked([vocabulary.bags(words, each) for each in texts])
            task = window_task(replace(sentences, weights=None), data.window, data.subsample)
            self._add(f"{name}/words", replace(task, weight=data.words))

    def _add(self, name: str, task: TrainingTask) -> None:
        if not len(task.records.members):
            raise StarflowError(
                f"{name}: no record has enough members for the pairing {task.records.pairing}"
            )
        self.tasks[name] = task

    def labels(self) -> dict[str, Names]:
        """For each namespace that has any, a label for each name; empty where there is none."""
        sources = [(d.names, d.labels) for d in only(Labels, self.data).values()]
        if self._earlier is not None:
            earlier = self._earlier
            sources[:0] = [
                (earlier.vocabulary.names[n], shown) for n, shown in earlier.labels.items()
            ]
        found = {}
        for namespace in self.vocabulary.namespaces if sources else ():
            span = self.vocabulary.spans[namespace]
            labels = np.full(len(span), "", object)
            for names, texts in sources:
                rows = self.vocabulary.find(namespace, names)
                labels[rows[rows >= 0] - span.start] = texts.filter(rows >= 0).to_pylist()
            if labels.any():
                found[namespace] = as_names(labels)
        return found

    def fingerprint(self) -> int:
        """Changes when anything that training reads does."""
        arrays: list[Array | None] = []
        for namespace, names in self.vocabulary.names.items():
            hidden = namespace.startswith("~") and "/" in namespace
            arrays += [to_numpy(names)] if hidden else buffers(names)
        lists = [self.features]
        for task in self.tasks.values():
            arrays += [task.records.inputs, task.records.relations, task.counts]
            lists += [task.records.members, task.records.bags]
        for data in only(Records, self.data).values():
            if "valid" in data.splits:
                valid = data.splits["valid"]
                arrays += [valid.fingerprints(), valid.members.fingerprints()]
        arrays += [array for links in self.knowledge.unlearned for array in links]
        arrays += [
            a for x in lists if x is not None for a in (x.stored_offsets, x.items, x.weights)
        ]
        total = zlib.crc32(repr(self.specs).encode())
        for array in arrays:
            total = total if array is None else blockwise.crc(array, total)
        return total
