"""Settings from the shape of the data alone. Whatever the user sets wins over them."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from starflow.core import Objective, Scoring
from starflow.errors import unknown
from starflow.training.settings import Preset, TrainSettings
from starflow.training.tasks import Kind, TrainingTask

Recipe = dict[str, Any]
Value = TypeVar("Value")
_VAST = 1e6  # entities, past which a graph's table is what costs

STARSPACE: Recipe = {
    "dim": 100,
    "epochs": 5,
    "optimizer": "adagrad-row",
    "max_norm": 1,
    "init_scale": 0.001,
    "operator": "add",
    "similarity": "cosine",
    "power": 0.5,
    "loss": "hinge",
    "gradient": "original",
    "negatives": 50,
    "frequency_power": 1,
    "correct_sampling": False,
    "pairs": "record",
    "learning_rate": 0.01,
    "final_rate": 1e-9,
    "lexical": 0,
    "calibrate": False,
}


class TaskSize:
    """A task's size, and the choices that follow from it under one preset."""

    def __init__(self, task: TrainingTask, preset: Preset) -> None:
        self.examples, self.candidates = len(task.records.members.items), len(task.candidates)
        self.preset = preset
        weights = task.records.bags and task.records.bags.weights
        self.has_vectors = isinstance(weights, np.ndarray) and bool((weights < 0).any())

    def pick(self, fast: Value, balanced: Value, best: Value) -> Value:
        return {"fast": fast, "balanced": balanced, "best": best}[self.preset]

    def dim(self, fast: int, balanced: int, best: int) -> int:
        """Halved past 100,000 candidates and again past a million, so that the table fits."""
        halvings = sum(self.candidates > limit for limit in (1e5, 1e6))
        return max(self.pick(fast, balanced, best) >> halvings, min(fast, 64))

    def batch(self, steps: int, most: int = 4096) -> int:
        """The largest power of two, from 16 to `most`, that leaves an epoch so many steps."""
        return min(max(2 ** (self.examples // steps).bit_length() // 2, 16), most)

    def epochs(self, fast: float, balanced: float, best: float, power: float = 0.3) -> int:
        """As given at a million examples. Less data needs more passes, and can afford them."""
        scaled = self.pick(fast, balanced, best) * (1e6 / self.examples) ** power
        return min(max(round(scaled), 2), 200)


def _triples(size: TaskSize) -> Recipe:
    # Sharing costs a little quality, which more epochs win back. A small graph does without.
    negatives, shares = size.pick(256, 384, 1024), size.examples > 250_000
    usual = {
        "dim": size.dim(128, 512, 1024),
        "epochs": size.epochs(3.8, 10 if shares else 8, 20),
        "negatives": negatives,
        "shared_answers": size.pick(4, 4 if shares else 1, 1),
        "batch": size.batch(64),
        "chunk": max(negatives, 512),
        "learning_rate": size.pick(0.3, 0.4, 0.3),
        "regularization": size.pick(0.03, 0.016, 0.016),  # the last two only start the probes
    }
    return usual | _vast_triples(size) if size.candidates > _VAST else usual


def _vast_triples(size: TaskSize) -> Recipe:
    """Half the memory for each entity, and steps for one that is seen only a few times."""
    return {
        "dim": max(size.dim(128, 512, 1024) >> (size.candidates > 4 * _VAST), 64),
        "epochs": size.epochs(3.8, 8, 20),
        "optimizer": "adagrad-row",
        "negatives": size.pick(128, 192, 512),
        "frequency_power": 0.75,
        "correct_answers": True,
        "learning_rate": 0.5,
        "regularization": 0.03,
    }


def _relations(size: TaskSize) -> Recipe:
    return {
        "weight": size.pick(0, 0.2, 0.2),
        "negatives": size.pick(128, 128, 512),
        "coverage": size.pick(0.25, 0.25, 1) if size.examples > 50_000 else 1,
        "shared_answers": 1,  # two entities seldom have two relations
        "regularization": 0,  # the main task already pays it for each fact
    }


def _sparse(size: TaskSize) -> Recipe:
    """What suits links without relations. Large batches average out their noise."""
    return {
        "epochs": size.epochs(3, 6, 10),
        "negatives": size.pick(128, 256, 1024),
        "batch": size.batch(16),
        "chunk": 256,
        "frequency_power": 0.6,
    }


def _pairs(size: TaskSize) -> Recipe:
    return _sparse(size) | {
        "dim": size.dim(128, 192, 512),
        "epochs": size.epochs(5.5, 7.5, 10),
        "negatives": size.pick(512, 512, 1024),
        "shared_answers": size.pick(4, 4, 2),
        "correct_answers": True,
        "batch": size.batch(48),
        "init_scale": size.pick(0.08, 0.08, 0.05),
        "initial_sum": 0.3,
        "learning_rate": size.pick(0.25, 0.22, 0.22),
        "regularizer": "l2",
        "regularization": 0.11,
    }


def _baskets(size: TaskSize) -> Recipe:
    changes = {"dim": size.dim(64, 256, 512), "learning_rate": 0.1}
    return _sparse(size) | changes | {"similarity": "cosine", "temperature": 0.1}


def _edges(size: TaskSize) -> Recipe:
    changes = {"dim": size.dim(64, 192, 384), "epochs": size.epochs(1, 3, 8), "temperature": 0.2}
    return _baskets(size) | changes


def _walks(size: TaskSize) -> Recipe:
    return _edges(size) | {"negatives": 64, "epochs": 1, "weight": 0.1}


def _labels(size: TaskSize) -> Recipe:
    """Many labels need more room and more passes than a few classes do."""
    few = size.candidates <= 16
    return {
        "dim": 16 if few else size.dim(48, 96, 192),
        "epochs": size.epochs(0.7, 1.3, 3) if few else size.epochs(2, 4, 8),
        "batch": size.batch(128, 1024),
        "power": 0.5,
        "initial_sum": 0.03,
        "learning_rate": 0.2 if few else 0.3,
        "regularizer": "l2",
        "regularization": 0.04 if few else 0.02,
        "dropout": 0.5 if size.has_vectors else 0,  # an encoder's dimensions are redundant
    }


def _documents(size: TaskSize) -> Recipe:
    """Long random vectors match shared words from the start, and training refines that."""
    return {
        "dim": size.dim(192, 512, 1024),
        "epochs": size.epochs(0.5, 2, 5),
        "negatives": size.pick(128, 256, 512),
        "batch": size.batch(32, 1024),
        "sample": size.pick(4, 8, 32),
        "similarity": "cosine",
        "temperature": 0.1,
        "init_scale": 0.3,
        "learning_rate": 0.15,
    }


def _words(size: TaskSize) -> Recipe:
    """Without the sampling correction, scores measure association and not frequency."""
    return {
        "dim": size.dim(64, 96, 256),
        "epochs": size.epochs(3, 8, 16),
        "negatives": 64,
        "batch": size.batch(64),
        "chunk": 256,
        "power": 0.5,
        "frequency_power": 0.75,
        "correct_sampling": False,
        "initial_sum": 10,
        "learning_rate": 0.3,
    }


_RECIPES: dict[Kind, Callable[[TaskSize], Recipe]] = {
    "triples": _triples,
    "relations": _relations,
    "pairs": _pairs,
    "baskets": _baskets,
    "edges": _edges,
    "walks": _walks,
    "labels": _labels,
    "documents": _documents,
    "words": _words,
}


def _recipe(task: TrainingTask, preset: Preset) -> Recipe:
    if preset != "starspace":
        return _RECIPES[task.kind](TaskSize(task, preset))
    batch = TaskSize(task, preset).batch(256)
    changes: Recipe = {"batch": batch, "chunk": min(batch, 64)}
    if task.kind in ("words", "walks"):
        changes["pairs"] = "member"
    return STARSPACE | changes | ({"weight": 0} if task.kind == "relations" else {})


def _fitted(recipe: Recipe, given: Recipe) -> Recipe:
    """A preset's scales suit its own similarity and loss, so they follow a change of either."""
    before, after = Objective.model_construct(**recipe), Objective.model_construct(**recipe | given)
    if (before.similarity, before.loss) != (after.similarity, after.loss):
        sharp = (after.similarity, after.loss) == ("cosine", "softmax")
        recipe = recipe | {"temperature": 0.1 if sharp else 1}
        if before.loss != "hinge":
            recipe["margin"] = 0.2 if after.similarity == "cosine" else 1
    if after.loss == "softmax" and "chunk" in recipe:  # negatives cost less for serving more
        recipe = recipe | {"chunk": max(recipe["chunk"], given.get("negatives", 0))}
    return recipe | given


def _part(recipe: Mapping[str, Any], kind: type[TrainSettings] | type[Objective]) -> Recipe:
    return {option: value for option, value in recipe.items() if option in kind.model_fields}


def is_probed(task: TrainingTask, preset: Preset) -> bool:
    """Whether no one weight of the regulariser serves all such data, and probes are cheap."""
    kinds = {"balanced": ("triples",), "best": ("triples", "pairs", "labels")}
    return task.kind in kinds.get(preset, ()) and len(task.candidates) <= _VAST


def resolve(
    tasks: Mapping[str, TrainingTask], preset: Preset, given: Mapping[str, Any]
) -> TrainSettings:
    """`given` holds the options that the user set, with those for single tasks under `tasks`."""
    by_task = given.get("tasks", {})
    for name in by_task.keys() - tasks.keys():
        raise unknown("task", name, tasks)
    objectives: dict[str, Objective] = {}
    recipes = []
    for name, task in tasks.items():
        recipe, shared = _recipe(task, preset), _part(given, Objective)
        recipe["weight"] = recipe.get("weight", 1) * task.weight * shared.pop("weight", 1)
        fixed: Recipe = {}
        if task.kind == "relations":
            main = objectives[name.removesuffix("/relations")]
            recipe, shared = main.model_dump() | recipe, {}
            fixed = Scoring.part_of(main).model_dump()
            if len(tasks[name.removesuffix("/relations")].candidates) > _VAST:
                recipe["weight"] = 0  # it would read and write every vector a second time
            if main.similarity == "cosine" or given.get("tables") == "separate":
                fixed["weight"] = 0  # that score is no product with the relation's own vector
        chosen = _fitted(recipe, shared | by_task.get(name, {})) | fixed
        objectives[name] = Objective(**_part(chosen, Objective))
        recipes += (
            [_part(recipe, TrainSettings)] if objectives[name].weight and "dim" in recipe else []
        )
    whole = (
        recipes[0] | {o: max(r[o] for r in recipes) for o in ("dim", "epochs")} if recipes else {}
    )
    return TrainSettings(**whole | _part(given, TrainSettings) | {"tasks": objectives})
