"""The `calibrate` step: probabilities for predicted links."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from starflow import Model, Run, Source, StarflowError, Step, Triples
from starflow.api import (
    UNTRACEABLE,
    Array,
    Calibration,
    FactRows,
    KnownFacts,
    LinkPredictor,
    Links,
    Probabilities,
    Reading,
    blockwise,
    require_held_out,
    sample,
)
from starflow_plugins.adapters import edges
from starflow_plugins.reading import TableOptions, read_tables
from starflow_plugins.reading.times import Clock

_MOST = 10_000  # true facts to fit to
_FEWEST = 20  # true facts that may replace an earlier fit, or measure a warm start's
_BINS = 10
_TRIES = 10  # at making a false fact from a true one


def held_facts(predictor: LinkPredictor, data: Triples, split: str) -> Links:
    facts = data.splits[split]
    return FactRows(predictor.model.vocabulary, data).seen(facts.where(data.targeted(facts)))


def _peers(train: Links, sizes: Array, relations: Array, random: np.random.Generator) -> Links:
    """A random training fact of each of these relations. Relation r has `sizes[r + 1]` facts."""
    groups = relations + 1
    found = Links(np.empty_like(relations), relations, np.empty_like(relations))
    places = random.integers(sizes[groups])  # among the relation's facts that are still to come
    for block in train.blocks():
        counts = np.bincount(block.relation + 1, minlength=len(sizes))
        here = (places >= 0) & (places < counts[groups])
        order, starts = np.argsort(block.relation, kind="stable"), np.cumsum(counts) - counts
        rows = order[starts[groups[here]] + places[here]]
        found.left[here], found.right[here] = block.left[rows], block.right[rows]
        places -= counts[groups]
    return found


def corrupted(
    predictor: LinkPredictor,
    facts: Links,
    train: Links,
    known: KnownFacts,
    random: np.random.Generator,
) -> Links:
    """Each fact with one end swapped for that of a training fact of the same relation: false
    facts of the right types, which are harder to tell than random ones."""
    groups = blockwise.apply(lambda relation: relation + 1, train.relation)
    sizes = blockwise.counts(groups, int(facts.relation.max(initial=0)) + 2)
    facts = facts.take(sizes[facts.relation + 1] > 0)
    peers = _peers(train, sizes, np.repeat(facts.relation, _TRIES), random)
    found, firsts = [], np.arange(len(facts.left)) * _TRIES
    for attempt in range(_TRIES):
        other = peers.take(firsts + attempt)
        heads = random.random(len(firsts)) < (0.5 if predictor.spec.reverse else 0)
        made = Links(
            np.where(heads, other.left, facts.left),
            facts.relation,
            np.where(heads, facts.right, other.right),
        )
        false = (
            ~known.holds(made)
            & ~predictor.verdicts.rejected.holds(made)
            & (made.left != made.right)
        )
        found.append(made.take(false))
        facts, firsts = facts.take(~false), firsts[~false]
    return Links.stacked(found)


def _fit(inputs: Array, groups: Array, truths: Array) -> tuple[Array, Array]:
    """Logistic regression by Newton's method: the inputs' weights, and a shrunk offset a group."""
    weights, offsets = np.zeros(inputs.shape[1]), np.zeros(groups.max() + 1)
    for _ in range(50):
        for fits_weights in (True, False):
            probabilities = 0.5 + 0.5 * np.tanh((inputs @ weights + offsets[groups]) / 2)
            errors, spread = probabilities - truths, probabilities * (1 - probabilities) + 1e-3
            if fits_weights:
                curve = (inputs.T * spread) @ inputs + 0.1 * np.eye(len(weights))
                weights -= np.linalg.solve(curve, inputs.T @ errors + 0.1 * weights)
            else:
                offsets -= (np.bincount(groups, errors) + offsets) / (
                    np.bincount(groups, spread) + 1
                )
    return weights, offsets


def _quality(probabilities: Array, truths: Array) -> dict[str, Any]:
    bins = (probabilities * _BINS).astype(int).clip(max=_BINS - 1)
    return {
        "accuracy": float(((probabilities >= 0.5) == truths).mean()),
        "calibration_error": float(
            np.abs(np.bincount(bins, probabilities - truths)).sum() / len(truths)
        ),
        "true": int(truths.sum()),
        "false": int((~truths).sum()),
    }


class Calibrate(TableOptions, Step):
    """Fits scores to validation data, so that predicted links carry a probability."""

    name = "calibrate"
    needs = ("data", "model")

    false_valid: Source | None = None
    """False triples to set against the validation split. By default as many as it has facts: those
    rejected in `decisions`, and made-up ones for the rest."""
    false_test: Source | None = None
    """False triples to set against the test split, for measuring the fit."""
    task: str | None = None
    """By default the first task on links."""

    def check(self, before: Sequence[Step], registry: object) -> None:
        require_held_out(before, "calibrate")

    def _true(self, predictor: LinkPredictor, data: Triples, split: str) -> Links:
        if split not in data.splits:
            return Links.stacked([])
        true = held_facts(predictor, data, split)
        return true.where(lambda block: ~predictor.model.known.holds(block, learned=True))

    def _listed(self, run: Run, predictor: LinkPredictor, data: Triples, sources: Source) -> Links:
        reading, schema = Reading(), edges.TRIPLES if "relation" in data.names else edges.EDGES
        tables = read_tables(sources, schema, self, reading)
        rows = (edges.facts_in(table, Clock(None, reading)) for table in tables)
        listed = Triples(rows, namespaces=data.namespaces)
        for reason, skipped in reading.skipped.items():
            run.note(f"{self.key}: skipped {skipped['count']:,}: {reason}", True)
        false = FactRows(predictor.model.vocabulary, listed).seen(listed.splits["train"])
        false = false.take(np.isin(false.relation, predictor.targets))
        if lost := len(listed.splits["train"]) - len(false.left):
            run.note(f"{self.key}: {lost:,} false triples have an unknown name or no target", True)
        return false

    def _examples(
        self, run: Run, predictor: LinkPredictor, data: Triples, split: str, rejected: Links
    ) -> tuple[Links, Array]:
        """True facts and then false ones, and which are which."""
        sources = self.false_valid if split == "valid" else self.false_test
        true = self._true(predictor, data, split)
        if sources:
            false = self._listed(run, predictor, data, sources)
        else:
            true = true.take(sample(len(true.left), _MOST))
            rejected = rejected.take(sample(len(rejected.left), len(true.left)))
            unmatched = true.take(sample(len(true.left), len(true.left) - len(rejected.left)))
            train, random = (
                held_facts(predictor, data, "train"),
                np.random.default_rng([run.seed, 4]),
            )
            made = corrupted(predictor, unmatched, train, predictor.model.known, random)
            false = Links.stacked([rejected, made])
        if not len(true.left) or not len(false.left):
            raise StarflowError(f"{self.key}: the {split} split gives no true or no false fact")
        facts = Links.stacked([true, false])
        return facts, np.arange(len(facts.left)) < len(true.left)

    def _keep_earlier(self, run: Run, predictor: LinkPredictor, earlier: Model, count: int) -> None:
        """A fit holds only for the kind of score that it was made for."""
        before = earlier.tasks.links(predictor.name)
        if before.is_reranked == predictor.is_reranked:
            predictor.spec.calibration = before.spec.calibration
        done = "left out" if predictor.spec.calibration is None else "kept the earlier fit"
        run.note(
            f"{self.key}: {done}, as it needs {_FEWEST} new validation facts, and has {count}",
            warn=predictor.spec.calibration is None,
        )

    def run(self, run: Run) -> None:
        predictor = run.model.tasks.links(self.task)
        data, start = run.data.get(predictor.name), run.fit and run.fit.start
        earlier = start.model if start and predictor.name in start.model.specs else None
        if not isinstance(data, Triples) or ("valid" not in data.splits and earlier is None):
            raise StarflowError(
                f"{self.key}: {predictor.name} has no validation split; add `split`"
            )
        if not run.model.knows_what_it_learned(predictor.name):
            raise StarflowError(f"{self.key}: {UNTRACEABLE}")
        valid, test = (len(self._true(predictor, data, split).left) for split in ("valid", "test"))
        if earlier is not None and valid < _FEWEST:
            return self._keep_earlier(run, predictor, earlier, valid)
        rejected, measured = predictor.verdicts.marked("rejected"), None
        if test >= (1 if earlier is None else _FEWEST):
            measured = self._examples(run, predictor, data, "test", Links.stacked([]))
            rejected = rejected.take(~KnownFacts.of(measured[0]).holds(rejected))
        rejected = rejected.take(np.isin(rejected.relation, predictor.targets))
        facts, truths = self._examples(run, predictor, data, "valid", rejected)
        inputs = Probabilities(predictor).evidence(facts)
        usable = np.isfinite(inputs).all(axis=1)
        relations, groups = np.unique(facts.relation[usable], return_inverse=True)
        weights, offsets = _fit(inputs[usable], groups, truths[usable])
        predictor.spec.calibration = Calibration(
            weights=tuple(weights),
            offsets=dict(zip(predictor.relation_names(relations), offsets, strict=True)),
        )
        results = {"valid": _quality(Probabilities(predictor).of(facts), truths)}
        if count := int(predictor.verdicts.rejected.holds(facts.take(~truths)).sum()):
            run.note(f"{self.key}: {count:,} of its false facts are rejected ones")
        if measured is not None:
            results["test"] = _quality(Probabilities(predictor).of(measured[0]), measured[1])
        run.metrics["tasks"][self.key] = results
