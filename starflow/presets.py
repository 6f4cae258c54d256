"""Settings from the shape of the data alone. Whatever the user sets wins over them."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

from starflow.errors import unknown
from starflow.options import Objective, Plan
from starflow.task import Kind, Task

Preset = Literal["fast", "balanced", "best", "starspace"]
Recipe = dict[str, Any]
Value = TypeVar("Value")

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
    "pairs": "record",
    "learning_rate": 0.01,
    "final_rate": 1e-9,
}


class Shape:
    """A task's size, and the choices that follow from it under one preset."""

    def __init__(self, task: Task, preset: Preset) -> None:
        self.examples, self.candidates = len(task.records.members.items), len(task.candidates)
        self.records, self.preset = len(task.records.members), preset

    def pick(self, fast: Value, balanced: Value, best: Value) -> Value:
        return {"fast": fast, "balanced": balanced, "best": best}[self.preset]

    def batch(self, steps: int, most: int = 1024) -> int:
        """The largest power of two, from 16 to `most`, that leaves an epoch so many steps."""
        return min(max(2 ** (self.examples // steps).bit_length() // 2, 16), most)

    def epochs(self, fewest: int, most: int, examples: float) -> int:
        """Enough to see so many examples, as small data needs more passes and can afford them."""
        return min(max(round(examples / self.examples), fewest), most)


def _triples(shape: Shape) -> Recipe:
    return {
        "dim": shape.pick(128, 384, 1024),
        "epochs": shape.epochs(*shape.pick((3, 20, 1e6), (8, 50, 6e6), (20, 100, 15e6))),
        "negatives": shape.pick(128, 384, 1024),
        "batch": shape.batch(64),
        "regularization": 0.02,
    }


def _relations(shape: Shape) -> Recipe:
    return {"weight": 0}


def _pairs(shape: Shape) -> Recipe:
    return {
        "dim": shape.pick(32, 128, 256),
        "epochs": shape.epochs(*shape.pick((3, 20, 4e5), (8, 50, 1e6), (20, 100, 3e6))),
        "negatives": shape.pick(128, 256, 1024),
        "batch": shape.batch(64),
        "regularizer": "l2",
        "regularization": 0.02,
    }


def _baskets(shape: Shape) -> Recipe:
    return _pairs(shape) | {"power": 0.5}


def _edges(shape: Shape) -> Recipe:
    return _pairs(shape) | {"similarity": "cosine", "temperature": 0.2, "regularization": 0}


def _walks(shape: Shape) -> Recipe:
    return _edges(shape) | {"negatives": 64}


def _labels(shape: Shape) -> Recipe:
    return {
        "dim": 16 if shape.candidates <= 16 else shape.pick(48, 96, 192),
        "epochs": shape.epochs(*shape.pick((2, 30, 1e5), (4, 50, 2e5), (10, 100, 1e6))),
        "batch": shape.batch(128, 256),
        "power": 0.5,
        "learning_rate": 0.1,
    }


def _documents(shape: Shape) -> Recipe:
    return {
        "dim": shape.pick(128, 512, 1024),
        "epochs": shape.epochs(*shape.pick((2, 30, 5e4), (4, 50, 1e5), (10, 100, 5e5))),
        "batch": shape.batch(32),
        "similarity": "cosine",
        "temperature": 0.1,
    }


def _words(shape: Shape) -> Recipe:
    return {
        "dim": shape.pick(64, 96, 256),
        "epochs": shape.epochs(*shape.pick((2, 30, 4e6), (3, 50, 1e7), (5, 100, 3e7))),
        "batch": shape.batch(64),
        "negatives": 64,
        "power": 0.5,
        "tables": "separate",
    }


_RECIPES: dict[Kind, Callable[[Shape], Recipe]] = {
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


def _recipe(task: Task, preset: Preset) -> Recipe:
    if preset != "starspace":
        return _RECIPES[task.kind](Shape(task, preset))
    batch = Shape(task, preset).batch(256)
    own: Recipe = {"batch": batch, "chunk": min(batch, 64)}
    if task.kind in ("words", "walks"):
        own["pairs"] = "member"
    return STARSPACE | own | ({"weight": 0} if task.kind == "relations" else {})


def _fitted(recipe: Recipe, given: Recipe) -> Recipe:
    """A preset's scales suit its own similarity and loss, so they follow a change of either."""
    before, after = Objective.model_construct(**recipe), Objective.model_construct(**recipe | given)
    if (before.similarity, before.loss) != (after.similarity, after.loss):
        sharp = (after.similarity, after.loss) == ("cosine", "softmax")
        recipe = recipe | {"temperature": 0.1 if sharp else 1}
        if before.loss != "hinge":
            recipe["margin"] = 0.2 if after.similarity == "cosine" else 1
    return recipe | given


def _part(recipe: Mapping[str, Any], kind: type[Plan] | type[Objective]) -> Recipe:
    return {option: value for option, value in recipe.items() if option in kind.model_fields}


def resolve(tasks: Mapping[str, Task], preset: Preset, given: Mapping[str, Any]) -> Plan:
    """`given` holds options of Plan and of Objective, with those for single tasks under `tasks`."""
    own = given.get("tasks", {})
    for name in own.keys() - tasks.keys():
        raise unknown("task", name, tasks)
    objectives: dict[str, Objective] = {}
    recipes = []
    for name, task in tasks.items():
        recipe, shared = _recipe(task, preset), _part(given, Objective)
        recipe["weight"] = recipe.get("weight", 1) * task.weight * shared.pop("weight", 1)
        if task.kind == "relations":  # the same score, with the left end as the operator
            main = objectives[name.removesuffix("/relations")]
            recipe, shared = main.model_dump() | recipe, {}
            recipe["operator"] = "conjugate" if main.operator == "complex" else main.operator
        objectives[name] = Objective(
            **_part(_fitted(recipe, shared | own.get(name, {})), Objective)
        )
        recipes += [_part(recipe, Plan)] if objectives[name].weight and "dim" in recipe else []
    whole = (
        recipes[0] | {o: max(r[o] for r in recipes) for o in ("dim", "epochs")} if recipes else {}
    )
    return Plan(**whole | _part(given, Plan) | {"tasks": objectives})
