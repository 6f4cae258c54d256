"""The `evaluate` step."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from starflow.arrays.blockwise import Array
from starflow.data.dataset import datasets
from starflow.errors import StarflowError
from starflow.evaluation.evaluate import RankingProtocol, UntraceableError, evaluate
from starflow.evaluation.intervals import interval, packed
from starflow.options import Words
from starflow.workflow.registry import Registry
from starflow.workflow.run import Run
from starflow.workflow.step import Step, require_held_out


def _with_intervals(result: dict[str, Any], resampled: dict[str, Array]) -> dict[str, Any]:
    """They go before the baselines, so that a table shows them beneath their metrics."""
    lows, highs = zip(*map(interval, resampled.values()), strict=True)
    ends = [("95% low", lows), ("95% high", highs)]
    figures = {key: value for key, value in result.items() if not isinstance(value, dict)}
    return figures | {end: dict(zip(resampled, row, strict=True)) for end, row in ends} | result


class Evaluate(RankingProtocol, Step):
    """Ranks each held-out answer among all candidates, and reports metrics for each task."""

    name = "evaluate"
    needs = ("data", "model")

    metrics: Words = ["hits@1", "hits@3", "hits@10", "mean_rank", "mrr"]
    """The metrics to report; `starflow plugins` lists them all."""
    resamples: Annotated[int, Field(ge=0, le=10_000)] = 400
    """How many bootstrap resamples make each metric's 95% interval; 0 for no intervals."""
    optional: bool = False
    """Whether to go on when there is nothing to measure, rather than fail."""

    def check(self, before: Sequence[Step], registry: Registry) -> None:
        for metric in self.metrics:
            registry.evaluator(metric)
        if self.split != "train":
            require_held_out(before, "evaluate")

    def run(self, run: Run) -> None:
        evaluators = {metric: run.registry.evaluator(metric) for metric in self.metrics}
        held = {name: data for name, data in datasets(run.data).items() if self.split_of(data)}
        if not held and run.fit is not None and run.fit.start is not None:
            return run.note(f"{self.key}: no figure, as nothing new to the model is held out")
        if not held and not self.optional:
            raise StarflowError(
                f"{self.key}: there is no {self.split or 'test or valid'} split; "
                "give the adapter one, or add a `split` step before `train`"
            )
        for name, data in held.items():
            task = name if name in run.model.tasks else None
            try:
                done = evaluate(run.model, data, self, task, trained_with=run.fit is not None)
            except UntraceableError as error:
                why = f"{name}: {error}. If it never saw this data, set `{self.key}.trust=true`"
                if not self.optional:
                    raise StarflowError(why) from None
                run.note(why, warn=True)
                continue
            for warning in done.warnings:
                run.note(f"{name}: {warning}", warn=True)
            run.evaluations[name] = done
            label, result = self.id or self.split_of(data), done.metrics(evaluators)
            if resampled := done.bootstrap(evaluators, self.resamples):
                result = _with_intervals(result, resampled)
                run.metrics.setdefault("bootstrap", {}).setdefault(name, {})[label] = {
                    "test_set": done.test_set(data),
                    "resampled": {metric: packed(values) for metric, values in resampled.items()},
                }
            run.metrics["tasks"].setdefault(name, {})[label] = result
