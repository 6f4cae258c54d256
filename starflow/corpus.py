"""From named data to arrays: one vocabulary, the tasks that train it, and the facts it knows."""

import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from starflow import spill
from starflow.bags import Bags
from starflow.core import RecordArrays, Space
from starflow.errors import StarflowError
from starflow.known import Known, Links
from starflow.lists import Array, Lists
from starflow.model import Model
from starflow.names import Names, as_names, buffers, to_numpy
from starflow.naming import Naming
from starflow.options import Objective, Scoring
from starflow.records import Data, Features, Labels, Records
from starflow.specs import FactRows, FeatureSpec, LinkSpec, RecordSpec
from starflow.task import (
    Kind,
    Task,
    link_task,
    relation_task,
    task_of,
    usable,
    walk_task,
    window_task,
)
from starflow.triples import Triples, is_blank

_LOOPS = 0.1  # the share of self-loops from which an entity competes in its own queries


def _reflexive(facts: Links) -> Array:
    """Most scores favour an entity's own vector, so a few stray self-loops must not let it in."""
    loops = facts.where(lambda own: own.left == own.right).relation
    if not len(loops):
        return loops
    sizes = spill.tally(spill.apply(lambda relation: relation + 1, facts.relation))
    counts = np.bincount(loops + 1, minlength=len(sizes))
    return np.flatnonzero((counts > 1) & (counts >= _LOOPS * sizes)) - 1


class Corpus:
    """With an `earlier` model, its names and known facts are kept, and each fact that it has not
    learned is trained `emphasis` times an epoch."""

    def __init__(
        self, data: Mapping[str, Data], earlier: Model | None = None, emphasis: int = 1
    ) -> None:
        self.data = dict(data)
        naming = Naming(data, earlier.vocabulary if earlier else None)
        self.vocabulary = naming.vocabulary
        self.tasks: dict[str, Task] = {}
        self.specs: dict[str, LinkSpec | RecordSpec] = {}
        self.feature_specs: list[FeatureSpec] = []
        self.answers: dict[str, Array] = {}  # for the tasks that rank only part of a namespace
        self.notes: list[str] = []
        self._pools: dict[str, tuple[Array, Lists]] = {}
        self._facts: dict[str, list[Links]] = {"learned": [], "known": [], "test": []}
        self._earlier, self._emphasis = earlier, emphasis
        self.learned_before: Known | None = None
        if earlier is not None and earlier.has_known:
            self._before = earlier.known.relabel(earlier.vocabulary.map_to(self.vocabulary))
            self.learned_before = Known.of(self._before[0])

        self.described_only = np.zeros(self.vocabulary.rows, bool)
        self.features = self._encode_features(naming)
        for name, each in data.items():
            if isinstance(each, Triples):
                self._encode_triples(name, each)
            elif isinstance(each, Records):
                self._encode_records(name, each, naming)
        if not self.tasks:
            raise StarflowError("there is no task to train: features alone give nothing to learn")

    def _is_traceable(self, name: str, data: Triples | Records) -> bool:
        """Whether all that the earlier model learned of this kind of data is on record. Bare
        vectors of entities may come from any facts; those of words have met no label."""
        earlier = self._earlier
        if earlier is None or not earlier.specs:
            return earlier is None or isinstance(data, Records)
        akin = [
            n for n, spec in earlier.specs.items() if set(spec.namespaces) == set(data.namespaces)
        ]
        return all(map(earlier.knows_what_it_learned, akin))

    def learned_records(self) -> Array:
        """The sorted fingerprints of what the tasks on records learn, here or earlier."""
        found = [np.empty(0, np.uint64)]
        if self._earlier is not None and self._earlier.has_known:
            found.append(self._earlier.learned_records)
        for data in self.data.values():
            if isinstance(data, Records):
                found.append(data.splits["train"].example_fingerprints(data.pairing)[0])
        return np.unique(np.concatenate(found))

    def _encode_features(self, naming: Naming) -> Lists | None:
        owners, parts = [], []
        for data in self.data.values():
            if not isinstance(data, Features):
                continue
            namespace, words = data.namespaces
            span = self.vocabulary.spans[namespace]
            self.described_only[span.start + naming.trained[namespace] : span.stop] = True
            spec = FeatureSpec(
                namespaces=data.namespaces, tokenizer=data.tokenizer, weight=data.weight
            )
            bags = self.vocabulary.bags(words, data.bags)
            rows = self.vocabulary.find(namespace, data.names)[bags.owners]
            bags, rows = bags.keep(rows >= 0), rows[rows >= 0]
            merged = Lists.grouped(rows, self.vocabulary.rows, bags.items, bags.weights)
            self.feature_specs.append(spec)
            parts.append(spec.weighted(merged))
            owners.append(merged.owners)
        if not parts:
            return None
        every = Lists.stacked(parts)
        return Lists.grouped(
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

    def _encode_triples(self, name: str, data: Triples) -> None:
        vocabulary, rows = self.vocabulary, FactRows(self.vocabulary, data)
        train = data.splits["train"].positive
        facts, weights = rows.seen(train), train.weight
        if weights is not None:
            mean = float(weights.mean())
            weights = spill.apply(lambda own: own / mean, weights)
        related = train.relation is not None
        first = vocabulary.spans["relation"].start if related else 0
        heads = data.namespaces[0]
        shared = sum(heads in getattr(d, "namespaces", ()) for d in self.data.values()) > 1
        if data.pooled and shared:
            self.notes.append(f"{name}: each {heads} keeps a vector, as other steps share them")
        spec = self.specs[name] = LinkSpec(
            namespaces=data.namespaces,
            relations=np.flatnonzero(spill.tally(facts.relation)[first:]) if related else [],
            reflexive=_reflexive(facts) - first,
            traceable=self._is_traceable(name, data),
            target=[] if data.target is None else rows.rows["relation"][data.target] - first,
            symmetric=data.symmetric,
            reverse=data.reverse,
            pooled=data.pooled and not shared,
        )
        links = spec.both_ways(vocabulary, facts)
        self._remember(name, spec, data, rows, links)
        if self.learned_before is not None and self._emphasis > 1 and not spec.pooled:
            times = np.where(self.learned_before.holds(facts), 1, self._emphasis)
            again = np.repeat(np.arange(len(times)), times)
            facts, weights = facts.take(again), None if weights is None else weights[again]
            links = spec.both_ways(vocabulary, facts)

        both = None if weights is None else spill.joined([weights] for _ in spec.sides)[0]
        if spec.pooled:
            baskets = Lists.grouped(links.left, vocabulary.rows, links.right, both)
            owners = np.flatnonzero(baskets.sizes)
            baskets = baskets.take(owners)
            self._pools[name] = owners, replace(baskets, weights=None)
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

    def _remember(
        self, name: str, spec: LinkSpec, data: Triples, rows: FactRows, learned: Links
    ) -> None:
        self._facts["learned"].append(learned)
        for split, facts in data.splits.items():
            if split != "train" or len(facts) * len(spec.sides) > len(learned.left):
                links = spec.both_ways(self.vocabulary, rows.seen(facts))
                self._facts["test" if split == "test" else "known"].append(links)
        before = self._earlier.specs.get(name) if self._earlier else None
        if isinstance(before, LinkSpec):  # its relations come first, so they keep their places
            spec.relations = sorted({*spec.relations, *before.relations})
            spec.reflexive = sorted({*spec.reflexive, *before.reflexive})

    def _encode_records(self, name: str, data: Records, naming: Naming) -> None:
        vocabulary, train, (words, labels) = self.vocabulary, data.splits["train"], data.namespaces

        def text(bags: Bags) -> Lists:
            return vocabulary.bags(words, bags, naming.grams.get(id(bags)))

        def as_members(bags: Lists, first: int) -> Array:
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
            every = Lists.stacked(bags) if len(bags) > 1 else bags[0] if bags else None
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
            sentences = Lists.stacked([vocabulary.bags(words, each) for each in texts])
            task = window_task(replace(sentences, weights=None), data.window, data.subsample)
            self._add(f"{name}/words", replace(task, weight=data.words))

    def _add(self, name: str, task: Task) -> None:
        if not len(task.records.members):
            raise StarflowError(
                f"{name}: no record has enough members for the pairing {task.records.pairing}"
            )
        self.tasks[name] = task

    def known(self, test: bool) -> Known:
        """The facts of train and valid; with `test`, all that the finished model knows."""
        learned, others = list(self._facts["learned"]), list(self._facts["known"])
        others += self._facts["test"] if test else []
        if self.learned_before is not None:
            learned.append(self._before[0])
            others += [self._before[1]] if test else []
        return Known.of(learned[0] if len(learned) == 1 else Links.stacked(learned), others)

    def model(self, space: Space, objectives: Mapping[str, Objective], threads: int) -> Model:
        """A model of finished vectors: features are summed into their names, pools into heads."""
        specs = {}
        for name, spec in self.specs.items():
            objective = objectives[name]
            scoring = Scoring.part_of(objective)
            specs[name] = spec.model_copy(update={"scoring": scoring})
            if isinstance(copy := specs[name], RecordSpec):
                copy.probabilities = objective.loss == "softmax" and not copy.documents
        vectors = space.vectors
        if self.features is not None:
            names = Lists.singles(np.arange(space.rows))
            sides = [False, True] if space.right else [False]
            vectors = np.concatenate(
                [space.embed(names, Scoring(), threads, right=r) for r in sides]
            )
        elif self._pools:
            vectors = vectors.copy()
        finished = Space(vectors, space.dim, space.rows)
        for name, (owners, baskets) in self._pools.items():
            scoring = specs[name].scoring.model_copy(update={"temperature": 1})
            vectors[owners] = finished.embed(baskets, scoring, threads)
        model = Model(self.vocabulary, finished, specs, self.feature_specs, self.answers)
        model.threads = threads
        return model

    def labels(self) -> dict[str, Names]:
        """For each namespace that has any, a label for each name; empty where there is none."""
        sources = [(d.names, d.labels) for d in self.data.values() if isinstance(d, Labels)]
        if self._earlier is not None:
            earlier = self._earlier
            sources[:0] = [(earlier.vocabulary.names[n], own) for n, own in earlier.labels.items()]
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
        for data in self.data.values():
            if isinstance(data, Records) and "valid" in data.splits:
                valid = data.splits["valid"]
                arrays += [valid.fingerprints(), valid.members.fingerprints()]
        arrays += [array for links in self._facts["known"] for array in links]
        arrays += [a for x in lists if x is not None for a in (x.cuts, x.items, x.weights)]
        total = zlib.crc32(repr(self.specs).encode())
        for array in arrays:
            total = total if array is None else spill.crc(array, total)
        return total
