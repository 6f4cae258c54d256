"""The step that ranks held-out answers, and hands the ranks to the evaluators."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from starflow.errors import StarflowError
from starflow.known import Known, Links
from starflow.link_task import LinkTask
from starflow.model import Model
from starflow.options import Count, Scoring, Words
from starflow.ranks import Questions, Ranks
from starflow.record_task import RecordTask
from starflow.records import Records
from starflow.specs import FactRows
from starflow.step import Evaluator, Step
from starflow.triples import Triples

if TYPE_CHECKING:
    from starflow.registry import Registry
    from starflow.runner import Run


@dataclass(frozen=True)
class Evaluation:
    """One task's. `every` has a row for each held-out answer, and `ranks` those that count."""

    label: str
    model: Model
    scoring: Scoring
    questions: list[Questions]
    every: Ranks
    ranks: Ranks
    evaluators: dict[str, Evaluator]


class Evaluate(Step):
    """Ranks each held-out answer among all candidates, and reports metrics for each task."""

    name = "evaluate"
    needs = ("data", "model")

    metrics: Words = ["hits@1", "hits@3", "hits@10", "mean_rank", "mrr"]
    """Registered evaluators; `starflow plugins` lists them."""
    split: Literal["test", "valid", "train"] | None = None
    """By default `test` or, where there is none, `valid`."""
    protocol: Literal["filtered", "raw"] = "filtered"
    """Under `filtered`, a query's other known answers do not compete."""
    side: Literal["both", "tail", "head"] = "both"
    """Which end of a triple is ranked."""
    unseen: Literal["skip", "miss"] = "skip"
    """What becomes of a query about a name that the model has no vector for."""
    by: list[Literal["side", "relation"]] = []
    """Also gives the metrics for each side, or for each relation."""
    sample: Count | None = None
    """Ranks against only so many random candidates: quicker, but far kinder, and labelled so."""
    optional: bool = False
    """Whether to go on when nothing is held out. Otherwise that is an error."""

    def check(self, before: Sequence[Step], registry: "Registry") -> None:
        for metric in self.metrics:
            registry.evaluator(metric)
        makers = [step.name for step in before if step.gives == "model"]
        if makers[-1] == "refit" and self.split != "train":
            raise StarflowError("after `refit` nothing is held out any more; evaluate before it")

    def run(self, run: "Run") -> None:
        evaluators = {metric: run.registry.evaluator(metric) for metric in self.metrics}
        tasks = {n: d for n, d in run.data.items() if isinstance(d, Triples | Records)}
        splits = {name: self._split(data) for name, data in tasks.items()}
        if not any(splits.values()) and not self.optional:
            raise StarflowError(
                f"{self.key}: there is no {self.split or 'test or valid'} split; "
                "give the adapter one, or add a `split` step before `train`"
            )
        for name, split in splits.items():
            if split:
                model, (questions, scoring) = run.model, self._questions(run, name, split)
                every = Ranks.stacked(
                    [q.ranks(model.space, scoring, run.threads) for q in questions]
                )
                every = replace(every, is_raw=self.protocol == "raw")
                ranks = every.take(~every.unseen) if self.unseen == "skip" else every
                done = Evaluation(
                    self.id or split, model, scoring, questions, every, ranks, evaluators
                )
                run.evaluations[name] = done
                run.metrics["tasks"].setdefault(name, {})[done.label] = self._result(
                    run, name, done
                )

    def _split(self, data: Triples | Records) -> str | None:
        wanted = [self.split] if self.split else ["test", "valid"]
        return next((split for split in wanted if len(data.splits.get(split, ()))), None)

    def _questions(self, run: "Run", name: str, split: str) -> tuple[list[Questions], Scoring]:
        model, data = run.model, run.data[name]
        kind = LinkTask if isinstance(data, Triples) else RecordTask
        own = name if name in model.tasks else None
        task = model.task(own, f"rank the data of {name}", lambda t: isinstance(t, kind))
        questions: list[Questions]
        if isinstance(data, Triples):
            raw = self.protocol == "raw"
            known = None if raw else model.known if run.fit else _known(task, data)
            learned = None
            if split != "train" and (run.fit is None or run.fit.start) and model.has_known:
                learned = model.known
            sides = [side for side in task.spec.sides if self.side in ("both", side)]
            if not sides:
                raise StarflowError(
                    f"{self.key}: the task {name} does not rank the {self.side} side"
                )
            questions = task.questions(data, split, known, sides, learned=learned)
            held = int(data.targeted(data.splits[split]).sum())
            if dropped := held - sum(len(q.blank) for q in questions) // len(sides):
                run.note(
                    f"{name}: {dropped:,} {split} facts were trained on, so do not count", True
                )
        else:
            questions = task.questions(data, split)
        return [q.sampled(self.sample) if self.sample else q for q in questions], task.spec.scoring

    def _result(self, run: "Run", name: str, done: Evaluation) -> dict[str, Any]:
        every, ranks, evaluators = done.every, done.ranks, done.evaluators
        result = _measure(run.model, ranks, evaluators)
        result["skipped"] = len(every) - len(ranks)
        result["candidates"] = int(every.raw_candidates.max(initial=0))
        result["protocol"] = self.protocol + ", sampled" * bool(self.sample)
        if unseen := int(every.unseen.sum()):
            fate = "skipped" if self.unseen == "skip" else "counted as misses"
            run.note(
                f"{name}: {unseen:,} queries with a name that training lacks were {fate}", True
            )
        for column in self.by:
            result[f"by_{column}"] = {
                group: _measure(run.model, part, evaluators)
                for group, part in ranks.groups(column).items()
            }
        return result


def _known(task: LinkTask, data: Triples) -> Known:
    """What a loaded model knows, and all the facts of `data`."""
    model, rows = task.model, FactRows(task.model.vocabulary, data)
    given = [task.spec.both_ways(model.vocabulary, rows.seen(f)) for f in data.splits.values()]
    whole = len(data.splits) > 1 and not model.has_known  # then the data says what training knew
    return Known.of(Links.stacked([]) if whole else model.known.links, given)


def _measure(model: Model, ranks: Ranks, evaluators: dict[str, Evaluator]) -> dict[str, Any]:
    """A metric of no queries is null."""
    values = {
        m: float(e.measure(model, ranks)) if len(ranks) else np.nan for m, e in evaluators.items()
    }
    return {m: v if math.isfinite(v) else None for m, v in values.items()} | {"queries": len(ranks)}
