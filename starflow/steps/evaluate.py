"""The step that ranks held-out answers, and hands the ranks to the evaluators."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from starflow.baselines import popularity
from starflow.errors import StarflowError
from starflow.known import NO_RELATION, Known, Links
from starflow.link_task import LinkTask
from starflow.model import UNTRACEABLE, Model
from starflow.options import Count, Listed, Scoring, Words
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
    popularity: Ranks | None  # the same answers' ranks under that baseline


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
    by: Annotated[list[Literal["side", "relation"]], Listed] = []
    """Also gives the metrics for each side, or for each relation."""
    sample: Count | None = None
    """Ranks against only so many random candidates: quicker, but far kinder, and labelled so."""
    trust: bool = False
    """For a model with no record of what it learned: take your word that it never saw this data."""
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
            if split is None:
                continue
            model, data = run.model, tasks[name]
            kind = LinkTask if isinstance(data, Triples) else RecordTask
            fits = lambda task, kind=kind: isinstance(task, kind)  # noqa: E731
            task = model.task(
                name if name in model.tasks else None, f"rank the data of {name}", fits
            )
            if split != "train" and not (self.trust or model.knows_what_it_learned(task.name)):
                why = (
                    f"{name}: {UNTRACEABLE}. If it never saw this data, set `{self.key}.trust=true`"
                )
                if not self.optional:
                    raise StarflowError(why)
                run.note(why, warn=True)
                continue
            questions, scoring = self._questions(run, name, task, split), task.spec.scoring
            every, ranks = self._counted(
                q.ranks(model.space, scoring, run.threads) for q in questions
            )
            popular = None
            if _answers(task, data) is not None:
                popular = self._counted(
                    popularity(q, _answers(task, data) or (), run.threads) for q in questions
                )[1]
            done = run.evaluations[name] = Evaluation(
                self.id or split, model, scoring, questions, every, ranks, evaluators, popular
            )
            run.metrics["tasks"].setdefault(name, {})[done.label] = self._result(run, name, done)

    def _counted(self, parts: Iterable[Ranks]) -> tuple[Ranks, Ranks]:
        every = replace(Ranks.stacked(list(parts)), is_raw=self.protocol == "raw")
        return every, every.take(~every.unseen) if self.unseen == "skip" else every

    def _split(self, data: Triples | Records) -> str | None:
        wanted = [self.split] if self.split else ["test", "valid"]
        return next((split for split in wanted if len(data.splits.get(split, ()))), None)

    def _questions(self, run: "Run", name: str, task: Any, split: str) -> list[Questions]:
        """What the model has learned is left out, unless the training split is asked for."""
        model, data = run.model, run.data[name]
        filters = split != "train" and model.has_known
        questions: list[Questions]
        if isinstance(data, Triples):
            known = (
                None if self.protocol == "raw" else model.known if run.fit else _known(task, data)
            )
            sides = [side for side in task.spec.sides if self.side in ("both", side)]
            if not sides:
                raise StarflowError(
                    f"{self.key}: the task {name} does not rank the {self.side} side"
                )
            learned = model.known if filters else None
            questions = task.questions(data, split, known, sides, learned=learned)
            held = int(data.targeted(data.splits[split]).sum())
            dropped, unit = held - sum(len(q.blank) for q in questions) // len(sides), "facts"
        else:
            assert isinstance(data, Records)
            records = model.learned_records if filters else np.empty(0, np.uint64)
            questions = task.questions(data, split, learned=records)
            dropped, unit = data.splits[split].repeats(records, data.pairing).sum(), "records"
        if dropped:
            run.note(f"{name}: {dropped:,} {split} {unit} were trained on, so do not count", True)
        return [q.sampled(self.sample) if self.sample else q for q in questions]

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
        if done.popularity is not None and len(ranks):
            result["popularity"] = _measure(run.model, done.popularity, evaluators)
            ours, theirs = (np.mean(1 / each.rank) for each in (ranks, done.popularity))
            if ours <= theirs:
                run.note(
                    f"{name}: the model does not beat popularity, which always gives the commonest "
                    f"answers: MRR {ours:.3f} against {theirs:.3f}",
                    warn=True,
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
    return Known.of(model.known.links if model.has_known else Links.stacked([]), given)


def _answers(task: LinkTask | RecordTask, data: Triples | Records) -> Iterable[Links] | None:
    """The answers that the task was trained to give, where they are names and are at hand."""
    model = task.model
    if isinstance(task, LinkTask):
        if not model.has_known:
            return None
        spans = [model.vocabulary.spans[namespace] for namespace in task.spec.namespaces]
        asking = np.zeros(model.space.rows, bool)
        for span in spans[: len(task.spec.sides)]:
            asking[span.start : span.stop] = True
        return (own.take(asking[own.left]) for own in model.known.only_learned.links.blocks())
    assert isinstance(data, Records)
    named = not data.documents and data.pairing != "one-rest" and data.pool is None
    if not named or "train" not in data.splits:
        return None
    items = model.vocabulary.bags(data.namespaces[1], data.splits["train"].members).items
    return [Links(items, np.full(len(items), NO_RELATION), items)]


def _measure(model: Model, ranks: Ranks, evaluators: dict[str, Evaluator]) -> dict[str, Any]:
    """A metric of no queries is null."""
    values = {
        m: float(e.measure(model, ranks)) if len(ranks) else np.nan for m, e in evaluators.items()
    }
    return {m: v if math.isfinite(v) else None for m, v in values.items()} | {"queries": len(ranks)}
