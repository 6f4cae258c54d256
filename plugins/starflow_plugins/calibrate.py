"""The `calibrate` step: probabilities for predicted links."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from starflow import Run, Source, StarflowError, Step, Triples
from starflow.known import Known, Links
from starflow.link_task import LinkTask
from starflow.lists import Array, Lists
from starflow.model import UNTRACEABLE
from starflow.ranks import sample
from starflow.specs import Calibration, FactRows
from starflow.step import Reading
from starflow_plugins import triples
from starflow_plugins.reading import TableOptions, read_tables
from starflow_plugins.reading.times import Clock

_MOST = 10_000  # true facts to fit to
_BINS = 10


def held_facts(task: LinkTask, data: Triples, split: str) -> Links:
    facts = data.splits[split]
    return FactRows(task.model.vocabulary, data).seen(facts.take(data.targeted(facts)))


def corrupted(
    task: LinkTask, facts: Links, train: Links, known: Known, random: np.random.Generator
) -> Links:
    """Each fact with one end swapped for that of a training fact of the same relation: false
    facts of the right types, which are harder to tell than random ones."""
    peers = Lists.grouped(train.relation + 1, task.model.space.rows + 1, np.arange(len(train.left)))
    facts = facts.take(peers.sizes[facts.relation + 1] > 0)
    found = []
    for _ in range(10):
        own = facts.relation + 1
        other = train.take(peers.items[peers.offsets[own] + random.integers(peers.sizes[own])])
        heads = random.random(len(own)) < (0.5 if task.spec.reverse else 0)
        made = Links(
            np.where(heads, other.left, facts.left),
            facts.relation,
            np.where(heads, facts.right, other.right),
        )
        false = ~known.holds(made) & (made.left != made.right)
        found.append(made.take(false))
        facts = facts.take(~false)
    return Links.stacked(found)


def _fit(inputs: Array, groups: Array, truths: Array) -> tuple[Array, Array]:
    """Logistic regression by Newton's method: the inputs' weights, and a shrunk offset a group."""
    weights, offsets = np.zeros(inputs.shape[1]), np.zeros(groups.max() + 1)
    for _ in range(50):
        for own in (True, False):
            chances = 0.5 + 0.5 * np.tanh((inputs @ weights + offsets[groups]) / 2)
            errors, spread = chances - truths, chances * (1 - chances) + 1e-3
            if own:
                curve = (inputs.T * spread) @ inputs + 0.1 * np.eye(len(weights))
                weights -= np.linalg.solve(curve, inputs.T @ errors + 0.1 * weights)
            else:
                offsets -= (np.bincount(groups, errors) + offsets) / (
                    np.bincount(groups, spread) + 1
                )
    return weights, offsets


def _quality(chances: Array, truths: Array) -> dict[str, Any]:
    bins = (chances * _BINS).astype(int).clip(max=_BINS - 1)
    return {
        "accuracy": float(((chances >= 0.5) == truths).mean()),
        "calibration_error": float(np.abs(np.bincount(bins, chances - truths)).sum() / len(truths)),
        "true": int(truths.sum()),
        "false": int((~truths).sum()),
    }


class Calibrate(TableOptions, Step):
    """Fits scores to validation data, so that predicted links carry a probability."""

    name = "calibrate"
    needs = ("data", "model")

    false_valid: Source | None = None
    """False triples to set against the validation split. By default, as many are made up."""
    false_test: Source | None = None
    """False triples to set against the test split, for measuring the fit."""
    task: str | None = None
    """By default the first task on links."""

    def check(self, before: Sequence[Step], registry: object) -> None:
        if [step.name for step in before if step.gives == "model"][-1] == "refit":
            raise StarflowError("after `refit` nothing is held out any more; calibrate before it")

    def _examples(self, run: Run, task: LinkTask, data: Triples, split: str) -> tuple[Links, Array]:
        model, sources = task.model, self.false_valid if split == "valid" else self.false_test
        true = held_facts(task, data, split)
        true = true.take(~model.known.holds(true, learned=True))
        true = true.take(sample(len(true.left), None if sources else _MOST))
        if sources:
            listed = Triples(
                triples.facts_of(
                    read_tables(sources, triples.SHAPE, self, Reading()), Clock(None, Reading())
                ),
                namespaces=data.namespaces,
            )
            false = FactRows(model.vocabulary, listed).seen(listed.splits["train"])
            false = false.take(np.isin(false.relation, task.targets))
            if lost := len(listed.splits["train"]) - len(false.left):
                run.note(
                    f"{self.key}: {lost:,} false triples have an unknown name or no target", True
                )
        else:
            random = np.random.default_rng([run.seed, 4])
            false = corrupted(task, true, held_facts(task, data, "train"), model.known, random)
        if not len(true.left) or not len(false.left):
            raise StarflowError(f"{self.key}: the {split} split gives no true or no false fact")
        facts = Links.stacked([true, false])
        return facts, np.arange(len(facts.left)) < len(true.left)

    def run(self, run: Run) -> None:
        task = run.model.link_task(self.task)
        data = run.data.get(task.name)
        if not isinstance(data, Triples) or "valid" not in data.splits:
            raise StarflowError(f"{self.key}: {task.name} has no validation split; add `split`")
        if not run.model.knows_what_it_learned(task.name):
            raise StarflowError(f"{self.key}: {UNTRACEABLE}")
        facts, truths = self._examples(run, task, data, "valid")
        inputs = task.evidence(facts)
        usable = np.isfinite(inputs).all(axis=1)
        relations, groups = np.unique(facts.relation[usable], return_inverse=True)
        weights, offsets = _fit(inputs[usable], groups, truths[usable])
        task.spec.calibration = Calibration(
            weights=tuple(weights),
            offsets=dict(zip(task.relation_names(relations), offsets, strict=True)),
        )
        results = {"valid": _quality(task.probabilities(facts), truths)}
        if len(data.splits.get("test", ())):
            facts, truths = self._examples(run, task, data, "test")
            results["test"] = _quality(task.probabilities(facts), truths)
        run.metrics["tasks"][self.key] = results
